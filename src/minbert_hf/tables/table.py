"""A table, whatever it was read from."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import mode
from typing import Any

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.texts import Row, check_texts
from minbert_hf.tables.cells import as_list
from minbert_hf.tables.names import ALL_TEXT_NAMES, WORD_NAMES, plain_name

logger = logging.getLogger(__name__)

HEADER_SEARCH_LINES = 30
NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)  # with a decimal point or comma

Record = tuple[int, Sequence[Any]]  # the line or row number, and one cell per column


@dataclass(frozen=True)
class Table:
    """Named columns, and rows that are read as they are needed.

    Attributes:
        name: What messages call the table.
        columns: The names in its header.
        records: Gives the rows from the start, each time it is called.
        unit: What a record's number counts: `line` or `row`.
        class_names: By column index, the names for a column that holds class numbers, alone or in lists.
        arrow_types: The type of each column, if the file states them.
        header_number: The line or row that was taken as the header; 0 if none was.
        digest: Gives a hash of all that decides the records, much faster than they are read; None if there is none.
    """

    name: str
    columns: list[str]
    records: Callable[[], Iterable[Record]]
    unit: str = "line"
    class_names: dict[int, list[str]] = field(default_factory=dict)
    arrow_types: list[Any] | None = None
    header_number: int = 0
    digest: Callable[[], str] | None = None

    def location(self, number: int) -> str:
        """The record of this `number` in a message, such as "reviews.csv, line 7"."""
        return f"{self.name}, {self.unit} {number}"

    def texts(self, record: Record, columns: Sequence[int]) -> Row:
        """The cells of a `record` at the indices `columns`, as checked texts without spaces around them."""
        texts = tuple([self.whole_text(record, column).strip() for column in columns])
        check_texts(texts, self.location(record[0]))
        return texts

    def whole_text(self, record: Record, column: int) -> str:
        """The text in one `column` of a `record`, into which character offsets point. Words are joined by spaces."""
        number, cells = record
        cell = cells[column]
        if isinstance(cell, str) and self._plain_names[column] not in WORD_NAMES:
            return "" if cell.isspace() else cell
        if (words := self.words(record, column)) is not None:
            return " ".join(words)
        if isinstance(cell, list | dict | bytes):
            advice = " If these are the words of one text, call the column `tokens`." if isinstance(cell, list) else ""
            raise MinBertError(f"{self.location(number)}: expected a text, but found {cell!r:.80}.{advice}")
        return "" if is_blank(cell) else str(cell)

    def words(self, record: Record, column: int) -> list[str] | None:
        """The cell in one `column` of a `record`, if it lists words. A column such as `text` never does."""
        name = self._plain_names[column]
        cell = record[1][column]
        items = as_list(cell) if name in WORD_NAMES else cell
        if name in ALL_TEXT_NAMES or not isinstance(items, list):
            return None
        return items if all(isinstance(item, str) for item in items) else None

    @cached_property
    def _plain_names(self) -> list[str]:
        return [plain_name(column) for column in self.columns]


def numbered_columns(count: int) -> list[str]:
    """The names of `count` columns in a table that has no header."""
    return [str(number) for number in range(1, count + 1)]


def is_blank(cell: Any) -> bool:
    """Whether a `cell` holds nothing, only spaces, or the number NaN."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def width_of(cells: Sequence[Any]) -> int:
    """The number of `cells` up to the last one that holds something."""
    width = len(cells)
    while width and is_blank(cells[width - 1]):
        width -= 1
    return width


def without_blank_rows(records: Iterable[Record], width: int) -> Iterator[Record]:
    """Drop the blank `records`. If the `width` is 1, those between others are empty texts, and so is `""` anywhere."""
    blanks = range(0)  # the numbers of those since the last text
    for number, cells in records:
        if not all(map(is_blank, cells)) or (width == 1 and cells == [""]):
            for blank in blanks:
                yield blank, [""]
            blanks = range(0)
            yield number, cells
        elif width == 1:
            blanks = range(blanks.start or number, number + 1)


def starts_a_table(known_names: int, widths_above: Sequence[int], widths_below: Sequence[int]) -> bool:
    """Whether a row that is wider than those above is a header below a title, and not data with a stray cell.

    Args:
        known_names: How many usual column names the row holds. One proves little: "comment" is also a word.
        widths_above: Of the rows above it that hold something.
        widths_below: Of the next such rows below it.
    """
    if not widths_below:
        return False
    usual_width = mode(widths_below)
    table_began_above = list(widths_above).count(usual_width) > 1
    return usual_width > max(widths_above) or (known_names > 1 and not table_began_above)


def note_title(name: str, rows_above: Iterable[Sequence[Any]], header_number: int) -> None:
    """Say that the table `name` has text in the `rows_above` its header, which is passed over."""
    if any(map(width_of, rows_above)):
        logger.warning("%s: the header is on line %d; the text above it is taken as a title.", name, header_number)
