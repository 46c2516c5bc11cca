"""Open a file of any supported format as a `Table`."""

import codecs
import gzip
import json
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from minbert_hf.data.columns import HeaderNames, plain_name
from minbert_hf.data.delimited import HEADER_SEARCH_LINES, Opener, read_delimited
from minbert_hf.data.table import Record, Table, note_title, width_of, without_blank_rows
from minbert_hf.model.errors import MinBertError
from minbert_hf.recipes.sections import Columns

STANDARD_INPUT = "-"


@contextmanager
def open_table(path: str | Path, columns: Columns | None = None, encoding: str = "utf-8") -> Iterator[Table]:
    """`columns` are names to look for beside the usual ones. The path `-` is standard input."""
    names, path = HeaderNames.of(columns or Columns()), Path(path)
    is_stdin = str(path) == STANDARD_INPUT
    name = "standard input" if is_stdin else str(path)
    if not is_stdin and (not path.exists() or path.is_dir()):
        raise MinBertError(f"{name} {'is a folder, not a file' if path.is_dir() else 'does not exist'}.")
    if path.is_file() and not is_stdin:
        yield _read(name, path, names, encoding)
        return
    with tempfile.TemporaryDirectory() as folder:  # a pipe gives its bytes once, and they are read more often
        copy = Path(folder, "input" + "".join(path.suffixes))
        with copy.open("wb") as target:
            shutil.copyfileobj(sys.stdin.buffer if is_stdin else path.open("rb"), target)
        yield _read(name, copy, names, encoding)


def _read(name: str, path: Path, names: HeaderNames, encoding: str) -> Table:
    zipped = path.suffix.lower() == ".gz"
    suffix = (path.with_suffix("") if zipped else path).suffix.lower()
    if suffix == ".parquet":
        return _read_parquet(name, path)
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(name, path, names)
    if suffix in (".xls", ".ods", ".numbers", ".zip"):
        raise MinBertError(f"{name}: {suffix} files cannot be read. Save the table as .xlsx or .csv.")

    def open_text() -> AbstractContextManager[TextIO]:
        return _decoded(name, path, zipped, encoding)

    with open_text() as file:
        start = file.read(200).lstrip()
    if suffix in (".json", ".jsonl", ".ndjson") or (not suffix and start.startswith(('{"', "[{", "[\n"))):
        return _read_json(name, open_text, names, is_list=start.startswith("["))
    return read_delimited(name, open_text, names, may_be_lines=suffix not in (".csv", ".tsv"))


@contextmanager
def _decoded(name: str, path: Path, zipped: bool, encoding: str) -> Iterator[TextIO]:
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError:
        raise MinBertError(f"--encoding {encoding!r} is not a known text encoding.") from None
    try:
        opener: Callable[..., TextIO] = gzip.open if zipped else open
        with opener(path, "rt", encoding=codec, newline="") as file:
            yield file
    except UnicodeError:
        raise MinBertError(
            f"{name} is not {encoding} text. Name its encoding with --encoding, such as cp1252 or utf-16."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise MinBertError(f"{name} is not a whole gzip file: {error}.") from None


def _read_json(name: str, open_text: Opener, names: HeaderNames, is_list: bool) -> Table:
    def parse(text: str, first_line: int) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            raise MinBertError(
                f"{name}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}). "
                "Expected a list of objects, or one object on each line."
            ) from None

    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        with open_text() as file:
            lines = ((number, parse(line.strip(), number)) for number, line in enumerate(file, 1) if line.strip())
            for number, item in enumerate(parse(file.read(), 1), 1) if is_list else lines:
                if not isinstance(item, dict | str):
                    raise MinBertError(f"{name}, {unit} {number}: expected an object or a text, not {item!r:.60}.")
                yield number, item if isinstance(item, dict) else {"text": item}

    def records() -> Iterator[Record]:
        for number, item in objects():
            if not item.keys() >= text_keys:  # a misspelt key must not pass as an empty text
                raise MinBertError(f"{name}, {unit} {number} has no {min(text_keys - item.keys())!r}.")
            yield number, [item.get(column) for column in columns]

    unit = "row" if is_list else "line"
    columns = list(dict.fromkeys(chain.from_iterable(item for _, item in objects())))
    text_keys = {column for column in columns if plain_name(column) in names.texts}
    return Table(name, columns, records, unit)


def arrow_records(batches: Iterable[Any]) -> Iterator[Record]:
    rows = (zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in batches)
    return enumerate(chain.from_iterable(rows), start=1)


def _read_parquet(name: str, path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(path)
    except pa.ArrowInvalid:
        raise MinBertError(f"{name} is not a whole Parquet file.") from None
    schema = file.schema_arrow
    return Table(name, schema.names, lambda: arrow_records(file.iter_batches(4096)), "row", arrow_types=schema.types)


def _read_workbook(name: str, path: Path, names: HeaderNames) -> Table:
    import openpyxl

    def sheets() -> Iterator[tuple[str, Iterator[Record]]]:
        try:
            workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
        except (zipfile.BadZipFile, KeyError):
            raise MinBertError(f"{name} is not a whole .xlsx file.") from None
        try:
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # some writers state a wrong size, which would hide rows
                yield sheet.title, enumerate(sheet.iter_rows(values_only=True), start=1)
        finally:
            workbook.close()

    def rank(record: Record) -> tuple[int, int]:
        return names.matches(record[1]), width_of(record[1])

    heads = {title: list(islice(rows, HEADER_SEARCH_LINES)) for title, rows in sheets()}
    headers = {title: max(head, key=rank) for title, head in heads.items() if any(width_of(row) for _, row in head)}
    candidates = [title for title, header in headers.items() if rank(header)[0]] or list(headers)[:1]
    if len(candidates) > 1:
        raise MinBertError(f"{name} has tables on several sheets ({', '.join(candidates)}). Save each on its own.")
    if not candidates:
        return Table(name, [], list)
    header_row, header = headers[candidates[0]]
    note_title(name, (row for _, row in heads[candidates[0]][: header_row - 1]), header_row)
    columns = ["" if cell is None else str(cell).strip() for cell in header[: width_of(header)]]

    def records() -> Iterator[Record]:
        for title, rows in sheets():
            if title == candidates[0]:
                for number, cells in without_blank_rows(islice(rows, header_row, None), len(columns)):
                    if width_of(cells) > len(columns):
                        raise MinBertError(f"{name}, row {number}: a cell lies in a column that has no header.")
                    yield number, [*cells[: len(columns)], *[None] * (len(columns) - len(cells))]

    return Table(name, columns, records, "row")
