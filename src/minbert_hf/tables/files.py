"""Open a file of any supported format as a `Table`."""

import hashlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from minbert_hf.model.errors import MinBertError
from minbert_hf.recipes.sections import Columns
from minbert_hf.tables.arrow import read_parquet
from minbert_hf.tables.columns import HeaderNames
from minbert_hf.tables.conll import read_conll
from minbert_hf.tables.delimited import read_delimited
from minbert_hf.tables.json_rows import read_json
from minbert_hf.tables.table import Table
from minbert_hf.tables.text import TextFile
from minbert_hf.tables.workbook import read_workbook

STANDARD_INPUT = "-"
WORKBOOKS = (".xlsx", ".xlsm")
JSON_LINES = (".jsonl", ".ndjson")
CONLL = (".conll", ".iob", ".iob2", ".bio")
JSON_STARTS = ('{"', "[{", "[\n", "{\n", "[\r", "{\r")


@contextmanager
def open_table(
    path: str | Path,
    columns: Columns | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    header: bool = True,
) -> Iterator[Table]:
    """Open a file, or standard input for the path `-`.

    Args:
        path: Its name decides the format.
        columns: Names to look for beside the usual ones.
        encoding: Of a text file.
        sheet: Of a workbook that has several tables.
        header: If false, the first row is data, and the columns are named 1, 2 and so on.
    """
    names = HeaderNames.of(columns or Columns()) if header else None
    path = Path(path)
    name = "standard input" if str(path) == STANDARD_INPUT else str(path)
    with _as_regular_file(path) as file:
        table = _read(name, file, names, encoding, sheet)
        settings = [file.suffixes, encoding, sheet, table.header_number, table.columns]
        yield replace(table, digest=partial(_digest, file, settings))


def _digest(file: Path, settings: object) -> str:
    """Of a `file`'s bytes, the `settings` that it is read with, and the code that reads it."""
    with file.open("rb") as stream:
        content = hashlib.file_digest(stream, "sha256")
    content.update(repr(settings).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        content.update(source.read_bytes())
    return content.hexdigest()


@contextmanager
def _as_regular_file(path: Path) -> Iterator[Path]:
    """A pipe gives its bytes once, and they are read more often, so it is copied."""
    is_stdin = str(path) == STANDARD_INPUT
    if not is_stdin and not path.exists():
        raise MinBertError(f"{path} does not exist.")
    if not is_stdin and path.is_dir():
        raise MinBertError(f"{path} is a folder, not a file.")
    if not is_stdin and path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "input" + "".join(path.suffixes))
        with copy.open("wb") as target:
            shutil.copyfileobj(sys.stdin.buffer if is_stdin else path.open("rb"), target)
        yield copy


def _read(name: str, path: Path, names: HeaderNames | None, encoding: str, sheet: str | None) -> Table:
    unzipped = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    suffix = unzipped.suffix.lower()
    if suffix in WORKBOOKS:
        return read_workbook(name, path, names, sheet)
    if suffix in (".xls", ".ods", ".numbers", ".zip"):
        raise MinBertError(f"{name}: {suffix} files cannot be read. Save the table as .xlsx or .csv.")
    if sheet is not None:
        raise MinBertError(f"{name} has no sheet {sheet!r}, as it is not a workbook.")
    file = TextFile(name, path, encoding)
    if suffix in CONLL:
        return read_conll(file)
    is_json = suffix in (".json", *JSON_LINES)
    if not suffix and names:  # as for standard input
        is_json = file.start().startswith(JSON_STARTS)
    if suffix != ".parquet" and not is_json:
        return read_delimited(file, names, may_be_plain=suffix not in (".csv", ".tsv"))
    if names is None:
        raise MinBertError(f"{name} names its own columns, so it cannot be read as a table without a header.")
    if is_json:
        return read_json(file, names, named_as_lines=suffix in JSON_LINES)
    return read_parquet(name, path)
