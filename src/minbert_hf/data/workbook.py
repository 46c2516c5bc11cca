"""Excel workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, repeat
from pathlib import Path
from statistics import mode
from typing import Any

from minbert_hf.data.columns import HeaderNames
from minbert_hf.data.table import (
    HEADER_SEARCH_LINES,
    Record,
    Table,
    note_title,
    numbered_columns,
    width_of,
    without_blank_rows,
)
from minbert_hf.data.text import MAX_LINE_CHARACTERS
from minbert_hf.model.errors import MinBertError, suggest

# A sheet's XML shrinks about tenfold in the file. A large part that shrank far more holds no real table.
MAX_COMPRESSION = 200
FORMULA_TAG = re.compile(rb"[<:]f[ >/]")


def read_workbook(name: str, path: Path, names: HeaderNames | None, sheet: str | None) -> Table:
    """Without `names` the table has no header. Without `sheet`, the workbook must have only one table."""
    workbook = Workbook(name, path)
    title = _only_table(workbook) if sheet is None else _named_sheet(workbook, sheet)
    head = [] if title is None else workbook.head(title)
    if title is None or not head:
        return Table(name, [], list)
    if names:
        header_number, header = _header(head, names)
        note_title(name, [cells for number, cells in head if number < header_number], header_number)
        columns = ["" if cell is None else str(cell).strip() for cell in header[: width_of(header)]]
    else:
        header_number, columns = 0, numbered_columns(max(width_of(cells) for _, cells in head))

    def records() -> Iterator[Record]:
        width = len(columns)
        for number, cells in without_blank_rows(islice(workbook.rows(title), header_number, None), width):
            if width_of(cells) > width:
                raise MinBertError(f"{name}, row {number}: a cell lies in a column that has no header.")
            yield number, [*cells[:width], *repeat(None, width - len(cells))]

    return Table(name, columns, records, "row", header_number=header_number)


def _only_table(workbook: "Workbook") -> str | None:
    """A sheet with a single row is a note, unless there is nothing else."""
    visible = [title for title, is_visible in workbook.sheets.items() if is_visible]
    sizes = {title: len(workbook.head(title)) for title in visible}
    tables = [title for title in visible if sizes[title] > 1] or [title for title in visible if sizes[title]]
    if len(tables) > 1:
        raise MinBertError(
            f"{workbook.name} has tables on several sheets: {', '.join(map(repr, tables))}. "
            "Choose one with --sheet, or `sheet` in a recipe."
        )
    return tables[0] if tables else None


def _named_sheet(workbook: "Workbook", sheet: str) -> str:
    for title in workbook.sheets:
        if title.casefold().strip() == sheet.casefold().strip():  # as in Excel, case does not tell sheets apart
            return title
    raise MinBertError(f"{workbook.name} has no sheet {sheet!r}. {suggest(sheet, workbook.sheets)}")


def _header(head: Sequence[Record], names: HeaderNames) -> Record:
    """The row with the most usual names, of those that are wider than all above. Any other is a row of data."""
    candidates = [head[0]]
    widths = [width_of(cells) for _, cells in head]
    for index in range(1, len(head)):
        widest_above, below = max(widths[:index]), widths[index + 1 :]
        # Below a title there are rows that are wider than it. A stray cell beside a table has no such rows below it.
        heads_rows = bool(below) and (widest_above == 1 or mode(below) > widest_above)
        if widths[index] > widest_above and heads_rows:
            candidates.append(head[index])
    return max(candidates, key=lambda record: (names.matches(record[1]), width_of(record[1])))


@dataclass
class Workbook:
    name: str
    path: Path

    def __post_init__(self) -> None:
        with self._damage_named(), zipfile.ZipFile(self.path) as archive:
            for part in archive.infolist():
                if part.file_size > max(MAX_LINE_CHARACTERS, MAX_COMPRESSION * part.compress_size):
                    raise MinBertError(f"{self.name} unpacks to over {MAX_COMPRESSION} times its size, the limit.")

    @cached_property
    def sheets(self) -> dict[str, bool]:
        """Each sheet's title, and whether it is visible."""
        with self._damage_named(), self._load(formulas=False) as book:
            return {sheet.title: sheet.sheet_state == "visible" for sheet in book.worksheets}

    def head(self, title: str) -> list[Record]:
        """Those of a sheet's first rows that hold something."""
        with closing(self._cells(title, formulas=False)) as rows:
            first = [[cell.value for cell in row] for row in islice(rows, HEADER_SEARCH_LINES)]
        return [(number, cells) for number, cells in enumerate(first, start=1) if width_of(cells)]

    def rows(self, title: str) -> Iterator[Record]:
        """A formula gives the value that was stored with it."""
        written = self._cells(title, formulas=True) if self._has_formulas else repeat(())
        for number, (cells, as_written) in enumerate(zip(self._cells(title, formulas=False), written, strict=False), 1):
            for cell, source in zip(cells, as_written, strict=False):
                if source.data_type == "f" and cell.value is None and cell.data_type != "str":  # "str": an empty text
                    raise MinBertError(
                        f"{self.name}, cell {source.coordinate}: the formula has no stored value. "
                        "Open the file in a spreadsheet program and save it, which computes the values."
                    )
            yield number, [cell.value for cell in cells]

    @cached_property
    def _has_formulas(self) -> bool:
        """A search of the bytes, which spares most workbooks a second parse."""
        with self._damage_named(), zipfile.ZipFile(self.path) as archive:
            for name in archive.namelist():
                if "worksheets/" in name:
                    with archive.open(name) as part:
                        tail = b""
                        for block in iter(partial(part.read, 2**20), b""):
                            if FORMULA_TAG.search(tail + block):
                                return True
                            tail = block[-2:]
        return False

    def _cells(self, title: str, formulas: bool) -> Any:
        with self._damage_named(), self._load(formulas) as book:
            book[title].reset_dimensions()  # some writers state a wrong size, which would hide rows
            yield from book[title].iter_rows()

    def _load(self, formulas: bool) -> Any:
        import openpyxl

        with warnings.catch_warnings(action="ignore"):  # they concern styles and other parts that we do not read
            return closing(openpyxl.load_workbook(self.path, read_only=True, data_only=not formulas))

    @contextmanager
    def _damage_named(self) -> Iterator[None]:
        try:
            yield
        except (MinBertError, PermissionError):
            raise
        except Exception:  # the errors of zip, XML and openpyxl share no narrower class
            raise MinBertError(f"{self.name} is not a whole .xlsx file.") from None
