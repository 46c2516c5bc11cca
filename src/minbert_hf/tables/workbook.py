"""Excel workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, repeat
from pathlib import Path
from typing import Any

from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.tables.columns import HeaderNames
from minbert_hf.tables.table import (
    HEADER_SEARCH_LINES,
    Record,
    Table,
    note_title,
    numbered_columns,
    starts_a_table,
    width_of,
    without_blank_rows,
)
from minbert_hf.tables.text import MAX_LINE_CHARACTERS

# A sheet's XML shrinks about tenfold in the file. A large part that shrank far more holds no real table.
MAX_COMPRESSION = 200
FORMULA_TAG = re.compile(rb"[<:]f[ >/]")


def read_workbook(name: str, path: Path, names: HeaderNames | None, sheet: str | None) -> Table:
    """Read one table of a workbook.

    Args:
        name: What messages call the file.
        path: The file.
        names: Those that its header is likely to hold; None if it has no header.
        sheet: The sheet's title. Without one, the workbook must have only one table.
    """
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
        header_number = 0
        columns = numbered_columns(max(width_of(cells) for _, cells in head))

    def records() -> Iterator[Record]:
        width = len(columns)
        for number, cells in without_blank_rows(islice(workbook.rows(title), header_number, None), width):
            if width_of(cells) > width:
                raise MinBertError(f"{name}, row {number}: a cell lies in a column that has no header.")
            yield number, [*cells[:width], *repeat(None, width - len(cells))]

    return Table(name, columns, records, "row", header_number=header_number)


def _only_table(workbook: Workbook) -> str | None:
    """A sheet with a single row is a note, unless there is nothing else."""
    visible = [title for title, is_visible in workbook.sheets.items() if is_visible]
    sizes = {title: len(workbook.head(title)) for title in visible}
    tables = [title for title in visible if sizes[title] > 1] or [title for title in visible if sizes[title]]
    if len(tables) > 1:
        raise MinBertError(
            f"{workbook.name} has tables on several sheets: {', '.join(map(repr, tables))}. Choose one with `sheet`."
        )
    return tables[0] if tables else None


def _named_sheet(workbook: Workbook, sheet: str) -> str:
    for title in workbook.sheets:
        if title.casefold().strip() == sheet.casefold().strip():  # as in Excel, case does not tell sheets apart
            return title
    raise MinBertError(f"{workbook.name} has no sheet {sheet!r}. {suggest(sheet, workbook.sheets)}")


def _header(head: Sequence[Record], names: HeaderNames) -> Record:
    """The row with the most usual names: the first one, or one that is wider than a title above it."""
    candidates = [head[0]]
    widths = [width_of(cells) for _, cells in head]
    for index in range(1, len(head)):
        is_widest = widths[index] > max(widths[:index])
        if is_widest and starts_a_table(names.matches(head[index][1]), widths[:index], widths[index + 1 :]):
            candidates.append(head[index])
    return max(candidates, key=lambda record: (names.matches(record[1]), width_of(record[1])))


@dataclass(frozen=True)
class UncomputedFormula:
    """A cell with no value. Reading it as a text or a label is an error, so a column that is not used does no harm."""

    location: str

    def __str__(self) -> str:
        raise MinBertError(
            f"{self.location}: the formula has no stored value. "
            "Open the file in a spreadsheet program and save it, which computes the values."
        )


@dataclass
class Workbook:
    """An .xlsx file, whose rows are read as they are needed. Any damage to it gives one message."""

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
        """Those of the first rows of the sheet `title` that hold something."""
        with closing(self._cells(title, formulas=False)) as rows:
            first = [[cell.value for cell in row] for row in islice(rows, HEADER_SEARCH_LINES)]
        return [(number, cells) for number, cells in enumerate(first, start=1) if width_of(cells)]

    def rows(self, title: str) -> Iterator[Record]:
        """The rows of the sheet `title`. A formula gives the value that was stored with it."""
        stored = self._cells(title, formulas=False)
        written = self._cells(title, formulas=True) if self._has_formulas else repeat(())
        for number, (cells, sources) in enumerate(zip(stored, written, strict=False), start=1):
            values = [cell.value for cell in cells]
            for index, source in enumerate(sources):
                is_empty_text = cells[index].data_type == "str"
                if source.data_type == "f" and values[index] is None and not is_empty_text:
                    values[index] = UncomputedFormula(f"{self.name}, cell {source.coordinate}")
            yield number, values

    @cached_property
    def _has_formulas(self) -> bool:
        """A search of the bytes, which spares most workbooks a second parse."""
        with self._damage_named(), zipfile.ZipFile(self.path) as archive:
            sheets = [name for name in archive.namelist() if "worksheets/" in name]
            return any(_holds_formula(archive, name) for name in sheets)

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
        except MinBertError, PermissionError:
            raise
        except Exception:  # the errors of zip, XML and openpyxl share no narrower class
            raise MinBertError(f"{self.name} is not a whole .xlsx file.") from None


def _holds_formula(archive: zipfile.ZipFile, name: str) -> bool:
    with archive.open(name) as part:
        tail = b""  # a tag may lie across two blocks
        while block := part.read(2**20):
            if FORMULA_TAG.search(tail + block):
                return True
            tail = block[-2:]
    return False
