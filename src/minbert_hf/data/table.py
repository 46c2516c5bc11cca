"""A table, whatever it was read from."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.tokenization import Row, checked_texts

logger = logging.getLogger(__name__)

HEADER_SEARCH_LINES = 30

Record = tuple[int, Sequence[Any]]  # the line or row number, and one cell per column


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    records: Callable[[], Iterable[Record]]  # streams, and can be read again
    unit: str = "line"
    class_names: dict[int, list[str]] = field(default_factory=dict)  # of columns that hold class numbers
    arrow_types: list[Any] | None = None  # if the file states them
    header_number: int = 0  # the line or row that was taken as the header, if any

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def texts(self, record: Record, columns: Sequence[int]) -> Row:
        number, cells = record
        values = [cells[column] for column in columns]
        if any(isinstance(value, list | dict | bytes) for value in values):
            raise MinBertError(f"{self.place(number)}: expected a text, but found {values!r:.80}.")
        texts = tuple("" if is_blank(value) else str(value).strip() for value in values)
        return checked_texts(texts, self.place(number))


def numbered_columns(count: int) -> list[str]:
    """The column names of a table that has no header."""
    return [str(number) for number in range(1, count + 1)]


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def width_of(cells: Sequence[Any]) -> int:
    """The number of cells up to the last one that holds something."""
    width = len(cells)
    while width and is_blank(cells[width - 1]):
        width -= 1
    return width


def without_blank_rows(records: Iterable[Record], width: int) -> Iterator[Record]:
    """In a table of one column, a blank row between others is an empty text, and so is `""` anywhere."""
    blanks = range(0)
    for number, cells in records:
        if not all(map(is_blank, cells)) or (width == 1 and cells == [""]):
            for blank in blanks:
                yield blank, [""]
            blanks = range(0)
            yield number, cells
        elif width == 1:
            blanks = range(blanks.start or number, number + 1)


def note_title(name: str, rows_above: Iterable[Sequence[Any]], header_number: int) -> None:
    if any(map(width_of, rows_above)):
        logger.warning("%s: the header is on line %d; the text above it is taken as a title.", name, header_number)
