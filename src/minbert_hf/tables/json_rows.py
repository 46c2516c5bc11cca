"""JSON Lines, and JSON documents that hold one list of rows."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from minbert_hf.model.errors import MinBertError
from minbert_hf.tables.columns import HeaderNames
from minbert_hf.tables.names import plain_name
from minbert_hf.tables.table import Record, Table
from minbert_hf.tables.text import TextFile

EXPECTED = "Expected a list of objects, or one object on each line."
# Python writes a missing number as NaN, which JSON does not have.
DECODER = json.JSONDecoder(parse_constant=lambda _: None)

Items = Callable[[], Iterable[tuple[int, Any]]]  # each with the number of its line or row


def read_json(file: TextFile, names: HeaderNames, named_as_lines: bool) -> Table:
    """Read a `file` whose texts are under some of `names`. One that is `named_as_lines` may still hold a list."""
    if not file.start().startswith("[") and (named_as_lines or _starts_with_two_lines_of_rows(file)):
        return _table(file.name, "line", lambda: _parsed_lines(file), names)
    text = file.whole()
    rows = _rows_of(_parse(text, file.name, first_line=1), file.name, names) if text.strip() else []
    return _table(file.name, "row", lambda: enumerate(rows, start=1), names)


def _parsed_lines(file: TextFile) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(file.lines(), start=1):
        if line.strip():
            yield number, _parse(line.strip(), file.name, number)


def _starts_with_two_lines_of_rows(file: TextFile) -> bool:
    """A document is either all on its first line, or that line is no JSON value by itself."""
    try:
        first, *others = islice(filter(str.strip, file.lines()), 2)
        _parse(first, file.name, first_line=1)
    except ValueError:
        return False
    return bool(others)


def _parse(text: str, name: str, first_line: int) -> Any:
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise MinBertError(f"{name}, line {line}: not valid JSON ({error.msg}). {EXPECTED}") from None
    except RecursionError:
        raise MinBertError(f"{name}, line {first_line}: the JSON is nested too deeply.") from None
    except ValueError:  # Python refuses to convert an integer of thousands of digits
        raise MinBertError(f"{name}, line {first_line}: a number has too many digits.") from None


def _rows_of(document: Any, name: str, names: HeaderNames) -> list[Any]:
    """A list is the rows. An object is one row, or a wrapper around them such as `{"data": [...]}`."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    lists = [value for value in document.values() if isinstance(value, list) and value]
    if _has_text(document, names):
        if not any(_has_text(items[0], names) for items in lists):
            return [document]
    elif len(lists) == 1 and (isinstance(lists[0][0], dict) or not _has_other_texts(document)):
        return lists[0]
    elif not any(isinstance(value, list | dict) for value in document.values()):
        return [document]
    shape = ", ".join(f"{key!r:.40} ({_described(value)})" for key, value in islice(document.items(), 10))
    raise MinBertError(
        f"{name} is one JSON object with the keys {shape}, so it is not clear what its rows are. {EXPECTED} "
        "If the object is a single row, give the file a name that ends in .jsonl."
    )


def _has_text(item: Any, names: HeaderNames) -> bool:
    if not isinstance(item, dict):
        return False
    return any(isinstance(value, str) and plain_name(key) in names.texts for key, value in item.items())


def _has_other_texts(document: dict[str, Any]) -> bool:
    """Beside a text, a list of texts may be one row's tags."""
    return any(isinstance(value, str) for value in document.values())


def _described(value: Any) -> str:
    if isinstance(value, list):
        return f"a list of {len(value):,}"
    return "an object" if isinstance(value, dict) else "a value"


def _table(name: str, unit: str, items: Items, names: HeaderNames) -> Table:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, item in items():
            if not isinstance(item, dict | str):
                raise MinBertError(f"{name}, {unit} {number}: expected an object or a text, not {item!r:.60}.")
            yield number, item if isinstance(item, dict) else {"text": item}

    def records() -> Iterator[Record]:
        for number, item in objects():
            if not item.keys() >= text_keys:  # a misspelt key must not pass as an empty text
                raise MinBertError(f"{name}, {unit} {number} has no {min(text_keys - item.keys())!r}.")
            yield number, [item.get(column) for column in columns]

    columns = list(dict.fromkeys(chain.from_iterable(item for _, item in objects())))
    text_keys = {column for column in columns if plain_name(column) in names.texts}
    return Table(name, columns, records, unit)
