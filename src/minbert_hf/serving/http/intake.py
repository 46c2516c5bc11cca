"""The way of one request: admitted or refused, read, answered in a thread, and counted."""

import asyncio
import json
import logging
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import HTTPException, Request, Response
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from minbert_hf.model.errors import MinBertError, OutOfMemory
from minbert_hf.serving.http.access import Access
from minbert_hf.serving.http.merging import Abandoned, client_has_left
from minbert_hf.serving.http.metrics import Metrics

logger = logging.getLogger(__name__)

MAX_BODY_BYTES = 10_000_000
BODY_SECONDS = 30  # within which a body must have arrived
CLIENT_LEFT = 499  # nginx's status for it

type Answerer = Callable[[Any], Any]  # from a request's JSON to the answer's


class Intake:
    """Takes up to `max_requests` at once from those whom `access` admits, and counts them in `metrics`."""

    def __init__(self, access: Access, metrics: Metrics, max_requests: int) -> None:
        self.access = access
        self.metrics = metrics
        self.max_requests = max_requests
        self.in_progress = 0  # only the event loop changes it
        self.threads = ThreadPoolExecutor(max_requests, "minbert-request")
        metrics.in_progress.set_function(lambda: self.in_progress)

    async def respond(self, request: Request, answerer: Answerer) -> Response:
        """The response to a `request`, whose body the `answerer` gets."""
        start = time.perf_counter()
        try:
            response = Response(await self._content(request, answerer), media_type="application/json")
        except Exception as error:
            response = error_response(_as_http_error(error))
        self.metrics.count_request(request.scope["route"].path, response.status_code, time.perf_counter() - start)
        return response

    async def _content(self, request: Request, answerer: Answerer) -> bytes:
        self.access.check(request)
        _require_small(int(request.headers.get("content-length", 0)))
        if self.in_progress >= self.max_requests:
            raise HTTPException(503, f"The queue is full, with {self.max_requests} requests.", {"Retry-After": "1"})
        self.in_progress += 1
        try:
            return await self._in_thread(request, answerer, await _read_body(request))
        finally:
            self.in_progress -= 1

    async def _in_thread(self, request: Request, answerer: Answerer, body: bytes) -> bytes:
        has_left = threading.Event()
        # After the body, the only message is that the connection has ended.
        watcher = asyncio.ensure_future(request.receive())
        watcher.add_done_callback(lambda _: has_left.set())
        try:
            return await asyncio.get_running_loop().run_in_executor(self.threads, _answer, answerer, body, has_left)
        finally:
            watcher.cancel()


def error_response(error: HTTPException) -> Response:
    """An `error` in OpenAI's form, which that client shows to its user."""
    content = json.dumps({"error": {"message": error.detail, "code": error.status_code}})
    return Response(content, error.status_code, error.headers, "application/json")


def _answer(answerer: Answerer, body: bytes, has_left: threading.Event) -> bytes:
    client_has_left.set(has_left)
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise MinBertError(f"The body is not JSON: {error}.") from None
    return to_json(answerer(request), inf_nan_mode="null")


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _require_small(len(body))
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {BODY_SECONDS} seconds.") from None
    return bytes(body)


def _require_small(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"A body may have {MAX_BODY_BYTES:,} bytes. Send the inputs in several requests.")


def _as_http_error(error: Exception) -> HTTPException:
    match error:
        case HTTPException():
            return error
        case ClientDisconnect() | Abandoned():
            return HTTPException(CLIENT_LEFT, "The client has left.")
        case OutOfMemory():
            return HTTPException(503, str(error))
        case MinBertError():
            return HTTPException(400, str(error))
    # The error's own message is left out, since it may quote a text.
    logger.error(f"A request failed with {type(error).__name__}:\n{''.join(traceback.format_tb(error.__traceback__))}")
    return HTTPException(500, "The server failed. Its log says where.")
