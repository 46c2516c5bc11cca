"""Who may call the server."""

import hmac
import ipaddress
from dataclasses import dataclass

from fastapi import HTTPException, Request

from minbert_hf.model.errors import MinBertError


@dataclass(frozen=True)
class Access:
    """A server has an `api_key`, or is `behind_gateway` that checks callers, or else answers only this machine."""

    api_key: str | None = None
    behind_gateway: bool = False

    def require_safe_on(self, host: str) -> None:
        """Refuse to listen on a `host` where anyone could call."""
        if not (self.api_key or self.behind_gateway or is_loopback(host)):
            raise MinBertError(
                f"On {host!r}, other machines can reach the server. Set a key in the variable MINBERT_API_KEY, "
                "or set `behind_gateway` if something in front of it checks callers."
            )

    def check(self, request: Request) -> None:
        """Refuse a `request` that may not be answered."""
        if self.api_key:
            scheme, _, key = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(key.encode("latin-1"), self.api_key.encode()):
                advice = "Send the API key as `Authorization: Bearer KEY`."
                raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
        # A web page can point a name of its own at this machine, and then read the answers.
        elif not self.behind_gateway and not is_loopback(request.url.hostname or ""):
            raise HTTPException(403, "Without an API key, this server answers only requests to localhost.")


def is_loopback(host: str) -> bool:
    """Whether the name or address `host` means this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
