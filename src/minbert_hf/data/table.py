"""A table, whatever it was read from."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.tokenization import Row, checked_texts

logger = logging.getLogger(__name__)

Record = tuple[int, Sequence[Any]]  # the line or row number, and one cell per column


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    records: Callable[[], Iterable[Record]]  # streams, and can be read again
    unit: str = "line"
    class_names: dict[int, list[str]] = field(default_factory=dict)  # of columns that hold class numbers
    arrow_types: list[Any] | None = None  # if the file states them

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def texts(self, record: Record, columns: Sequence[int]) -> Row:
        number, cells = record
        values = [cells[column] for column in columns]
        if any(isinstance(value, list | dict | bytes) for value in values):
            raise MinBertError(f"{self.place(number)}: expected a text, but found {values!r:.80}.")
        return checked_texts(tuple("" if value is None else str(value).strip() for value in values), self.place(number))


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def width_of(cells: Sequence[Any]) -> int:
    """The number of cells up to the last one that holds something."""
    width = len(cells)
    while width and is_blank(cells[width - 1]):
        width -= 1
    return width


def without_blank_rows(records: Iterable[Record], width: int) -> Iterator[Record]:
    """In a table of one column, a blank row between others is an empty text, and so is `""` anywhere."""
    blanks: list[int] = []
    for number, cells in records:
        if not all(map(is_blank, cells)) or (width == 1 and cells == [""]):
            yield from ((blank, [""]) for blank in blanks)
            blanks.clear()
            yield number, cells
        elif width == 1:
            blanks.append(number)


def note_title(name: str, rows_above: Iterable[Sequence[Any]], header_number: int) -> None:
    if any(map(width_of, rows_above)):
        logger.warning("%s: the header is on line %d; the text above it is taken as a title.", name, header_number)
