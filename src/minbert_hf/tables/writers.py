"""Write rows as JSON Lines, CSV, TSV, Parquet or a workbook. A file appears whole or not at all."""

import csv
import json
import math
from collections.abc import Iterable, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import Any, TextIO

from minbert_hf.model.errors import MinBertError
from minbert_hf.storage.atomic import staged_file
from minbert_hf.tables.table import NUMBER
from minbert_hf.tables.workbook_writer import write_workbook

Rows = Iterable[Sequence[Any]]

TABLE_SUFFIXES = (".jsonl", ".csv", ".tsv", ".parquet", ".xlsx")
FORMULA_STARTS = ("=", "+", "-", "@")
ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str)
# Python objects are large, so a batch holds few. A row group has several batches, since each group costs memory too.
PARQUET_BATCH_ROWS = 1024
PARQUET_BATCH_CELLS = 1_000_000
PARQUET_GROUP_BATCHES = 8


def check_output(output: Path, source: str | Path, suffixes: Sequence[str]) -> None:
    """Refuse an `output` that has none of these `suffixes`, or that is the file `source`, which is being read."""
    if output.suffix.lower() not in suffixes:
        raise MinBertError(f"The output {output} must end in {', '.join(suffixes)}.")
    if output.is_dir():
        raise MinBertError(f"The output {output} is a folder.")
    source = "/dev/stdin" if str(source) == "-" else source
    if output.exists() and Path(source).exists() and output.samefile(source):
        raise MinBertError(f"The output {output} is the input file. Choose another name.")


def write_table(path: Path, columns: Sequence[str], rows: Rows, types: Sequence[Any] = ()) -> None:
    """Write `columns` and `rows` in the format that `path` names. Parquet needs an Arrow type for each in `types`."""
    suffix = path.suffix.lower()
    with staged_file(path.resolve()) as partial:
        if suffix == ".parquet":
            _write_parquet(partial, columns, rows, types)
            return
        if suffix == ".xlsx":
            write_workbook(partial, chain([columns], rows), as_text)
            return
        # Without the byte-order mark, Excel reads a CSV file in the local code page.
        encoding = "utf-8" if suffix == ".jsonl" else "utf-8-sig"
        with partial.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
            if suffix == ".jsonl":
                write_json_lines(file, (dict(zip(columns, row, strict=True)) for row in rows))
            else:
                writer = csv.writer(file, delimiter="," if suffix == ".csv" else "\t")
                writer.writerows(map(spreadsheet_text, row) for row in chain([columns], rows))


def write_json_lines(file: TextIO, rows: Iterable[dict[str, Any]]) -> None:
    """Write each of the `rows` as one line of an open `file`."""
    file.writelines(f"{_as_json(row)}\n" for row in rows)


def as_text(cell: Any) -> str:
    """A `cell` of any type, for a format that has only texts."""
    if isinstance(cell, list | dict):
        return _as_json(cell)
    return "" if cell is None else str(cell)


def spreadsheet_text(cell: Any) -> str:
    """A `cell` for a CSV file. An apostrophe keeps a spreadsheet from running it as a formula."""
    if isinstance(cell, float):
        return "" if math.isnan(cell) else str(cell)
    text = as_text(cell)
    return f"'{text}" if _looks_like_formula(text) else text


def without_apostrophe(cell: str) -> str:
    """The text that `spreadsheet_text` made this `cell` from."""
    return cell[1:] if cell.startswith("'") and _looks_like_formula(cell[1:]) else cell


def arrow_types(rows: Rows, width: int) -> list[Any]:
    """For each of `width` columns, the type that holds its values in all `rows` unchanged, or else text."""
    import pyarrow as pa

    found: list[set[type]] = [set() for _ in range(width)]
    for row in rows:
        for types, cell in zip(found, row, strict=True):
            is_huge = type(cell) is int and abs(cell) > 2**53
            types.add(str if is_huge else type(cell))
    exact = {
        frozenset([bool]): pa.bool_(),
        frozenset([int]): pa.int64(),
        frozenset([float]): pa.float64(),
        frozenset([int, float]): pa.float64(),
    }
    return [exact.get(frozenset(types - {type(None)}), pa.string()) for types in found]


def _looks_like_formula(text: str) -> bool:
    return text.lstrip().startswith(FORMULA_STARTS) and not NUMBER.fullmatch(text)


def _as_json(value: Any) -> str:
    """JSON has no NaN and no infinity, so these become null."""
    try:
        try:
            return ENCODER.encode(value)
        except ValueError:
            return ENCODER.encode(_finite(value))
    except RecursionError:
        raise MinBertError("A cell of the input is nested too deeply to be written.") from None


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _write_parquet(path: Path, columns: Sequence[str], rows: Rows, types: Sequence[Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema(zip(columns, types, strict=True))

    def as_batch(chunk: Sequence[Sequence[Any]]) -> Any:
        arrays = []
        for cells, arrow_type in zip(zip(*chunk, strict=True), types, strict=True):
            if arrow_type == pa.string():
                arrays.append([None if cell is None else as_text(cell) for cell in cells])
            else:
                arrays.append(list(cells))
        return pa.record_batch(arrays, schema=schema)

    batch_rows = min(max(PARQUET_BATCH_CELLS // len(columns), 1), PARQUET_BATCH_ROWS)
    batches = map(as_batch, batched(rows, batch_rows, strict=False))
    with pq.ParquetWriter(path, schema) as writer:
        for group in batched(batches, PARQUET_GROUP_BATCHES, strict=False):
            writer.write_table(pa.Table.from_batches(group))
