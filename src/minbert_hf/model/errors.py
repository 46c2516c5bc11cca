"""The error for mistakes that a user can correct."""

from collections.abc import Iterable
from difflib import get_close_matches


class MinBertError(ValueError):
    """Bad input. The message stands alone: it names the cause and, where there is one, the fix.

    A message names an option as a recipe or a Python call has it, in backticks. The command line shows its own flag
    in that place.
    """


class SharedError(MinBertError):
    """Raised alike in every process of a run, so only the first needs to show it."""


class OutOfMemory(MinBertError):
    """The work did not fit the device. The message says what to change."""


def suggest(name: object, valid: Iterable[str]) -> str:
    """The end of a message about an unknown `name`: the nearest of the `valid` ones, or else all of them."""
    spellings = {choice.casefold(): choice for choice in valid}
    nearest = get_close_matches(str(name).casefold(), spellings, n=1, cutoff=0.55)
    if nearest:
        return f"Did you mean {spellings[nearest[0]]!r}?"
    return f"Choose from: {', '.join(spellings.values())}."


def later_format(what: str, number: object, newest: int) -> MinBertError:
    """The error for `what` a later release has stored in format `number`. We read up to `newest`."""
    return MinBertError(
        f"{what} has format {number!r}, and this release of minbert-hf reads formats up to {newest}. "
        "Upgrade minbert-hf to open it."
    )
