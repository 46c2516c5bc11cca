"""The error for mistakes that a user can correct."""

from collections.abc import Iterable
from difflib import get_close_matches


class MinBertError(ValueError):
    """Bad input. The message stands alone: it names the cause and, where there is one, the fix."""


def suggest(name: object, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else all of them."""
    spellings = {choice.casefold(): choice for choice in valid}
    nearest = get_close_matches(str(name).casefold(), spellings, n=1, cutoff=0.55)
    return f"Did you mean {spellings[nearest[0]]!r}?" if nearest else f"Choose from: {', '.join(spellings.values())}."


def later_format(what: str, number: object, newest: int) -> MinBertError:
    """The error for something that a later release has stored."""
    return MinBertError(
        f"{what} has format {number!r}, and this release of minbert-hf reads formats up to {newest}. "
        "Upgrade minbert-hf to open it."
    )


class SharedError(MinBertError):
    """Raised alike in every process of a run, so only the first needs to show it."""
