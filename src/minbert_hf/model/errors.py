"""The error for mistakes that a user can correct."""

from collections.abc import Iterable
from difflib import get_close_matches


class MinBertError(ValueError):
    """Bad input. The message stands alone: it names the cause and, where there is one, the fix."""


def suggest(name: object, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else all of them."""
    valid = list(valid)
    nearest = get_close_matches(str(name), valid, n=1, cutoff=0.55)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(valid)}."
