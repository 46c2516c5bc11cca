"""The texts of one input, and their limits."""

from typing import Any

from .errors import MinBertError

Row = tuple[str, ...]  # one text, or two

MAX_CHARACTERS = 1_000_000


def as_rows(inputs: Any, pair: bool, taker: str) -> list[Row]:
    """Check a caller's inputs.

    Args:
        inputs: Texts, `(first, second)` pairs, or dictionaries with `text` and `text_pair`.
        pair: Whether each must be two texts.
        taker: Who takes them, for a message.
    """
    expected = "(first, second) pairs of texts" if pair else "texts"
    rows = []
    for index, item in enumerate(as_list(inputs, f"{taker} takes a list of {expected}")):
        row = _as_tuple(item)
        if len(row) != (2 if pair else 1) or not all(isinstance(text, str) for text in row):
            raise MinBertError(f"{taker} takes {expected}, but input {index} is {item!r:.80}.")
        check_texts(row, f"Input {index}")
        rows.append(row)
    return rows


def as_list(inputs: Any, expectation: str) -> list[Any]:
    """Refuse `inputs` that are a single value, with a message that starts with the `expectation`."""
    is_table = hasattr(inputs, "columns")  # iterating over one gives its column names
    if isinstance(inputs, str | bytes | dict) or is_table or not hasattr(inputs, "__iter__"):
        raise MinBertError(f"{expectation}, not one {type(inputs).__name__}.")
    return list(inputs)


def is_pair(item: Any) -> bool:
    """Whether one input, `item`, is two texts."""
    return len(_as_tuple(item)) == 2


def check_texts(row: Row, location: str) -> None:
    """Refuse a `row` that no tokenizer should get. `location` names it in the message."""
    for text in row:
        if len(text) > MAX_CHARACTERS:
            raise MinBertError(f"{location} has a text of {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise MinBertError(f"{location} has a text with half of a Unicode surrogate pair.") from None


def _as_tuple(item: Any) -> tuple[Any, ...]:
    if isinstance(item, dict) and "text_pair" in item:
        return item.get("text"), item["text_pair"]
    if isinstance(item, dict):
        return (item.get("text"),)
    if isinstance(item, list | tuple) or getattr(item, "ndim", 0) == 1:
        return tuple(item)
    return (item,)
