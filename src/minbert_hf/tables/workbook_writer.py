"""Write rows as an Excel workbook. A text stays a text, and what the format cannot hold is refused."""

import datetime
import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from minbert_hf.model.errors import MinBertError

# Excel's limits.
MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 32_767
MAX_EXACT_INTEGER = 10**15
# XML has no control characters, so the format writes one as `_x0007_`. An underscore that looks like that needs it too.
NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def check_workbook_size(rows: int, columns: int) -> None:
    """Refuse a table of so many `rows` below its header, and `columns`, if no sheet can hold it."""
    if rows >= MAX_ROWS or columns > MAX_COLUMNS:
        raise MinBertError(
            f"An .xlsx sheet holds {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns, and this output has {rows + 1:,} and "
            f"{columns:,}. Choose another format."
        )


def write_workbook(path: Path, rows: Iterable[Sequence[Any]], as_text: Callable[[Any], str]) -> None:
    """Write the `rows`, header first, to `path`. A cell of a type that Excel lacks becomes its `as_text`."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("Answers")
    sheet.freeze_panes = "A2"

    def as_cell(value: Any, number: int) -> Any:
        if isinstance(value, float) and math.isnan(value):
            return None
        if _is_native(value):
            return value
        text = NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", as_text(value))
        if len(text) > MAX_CELL_CHARACTERS:
            raise MinBertError(
                f"Row {number} has a cell of {len(text):,} characters, and one in an .xlsx file holds "
                f"{MAX_CELL_CHARACTERS:,}. Choose another format."
            )
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # or a text that starts with = would be a formula
        return cell

    try:
        for number, row in enumerate(rows, start=1):
            sheet.append([as_cell(value, number) for value in row])
    finally:
        workbook.save(path)  # this is also what deletes openpyxl's temporary file


def _is_native(value: Any) -> bool:
    if isinstance(value, datetime.datetime | datetime.time):
        return value.tzinfo is None
    if isinstance(value, int):
        return abs(value) < MAX_EXACT_INTEGER
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or isinstance(value, datetime.date)
