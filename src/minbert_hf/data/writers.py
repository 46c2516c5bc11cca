"""Write rows as JSON Lines, CSV, TSV or Parquet. A file appears whole or not at all."""

import csv
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO, TypeVar

from minbert_hf.data.atomic import staged_file
from minbert_hf.data.labels import NUMBER
from minbert_hf.model.errors import MinBertError

T = TypeVar("T")

TABLE_SUFFIXES = (".jsonl", ".csv", ".tsv", ".parquet")
FORMULA_STARTS = ("=", "+", "-", "@")
PARQUET_BATCH_ROWS, PARQUET_BATCH_CELLS, PARQUET_GROUP_BATCHES = 1024, 1_000_000, 8
ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str)


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    return iter(lambda: list(islice(iterator, size)), [])


def check_output(output: Path, source: str | Path, suffixes: Sequence[str]) -> None:
    if output.suffix.lower() not in suffixes:
        raise MinBertError(f"The output {output} must end in {', '.join(suffixes)}.")
    if output.is_dir():
        raise MinBertError(f"The output {output} is a folder.")
    source = "/dev/stdin" if str(source) == "-" else source
    if output.exists() and Path(source).exists() and output.samefile(source):
        raise MinBertError(f"The output {output} is the input file. Choose another name.")


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]], types: Sequence[Any] = ()) -> None:
    """Parquet needs `types`, an Arrow type for each column."""
    suffix = path.suffix.lower()
    with staged_file(path.resolve()) as partial:
        if suffix == ".parquet":
            _write_parquet(partial, columns, rows, types)
            return
        # Without the byte-order mark, Excel reads a CSV file in the local code page.
        encoding = "utf-8" if suffix == ".jsonl" else "utf-8-sig"
        with partial.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
            if suffix == ".jsonl":
                write_json_lines(file, (dict(zip(columns, row, strict=True)) for row in rows))
            else:
                writer = csv.writer(file, delimiter="," if suffix == ".csv" else "\t")
                writer.writerows([spreadsheet_text(cell) for cell in row] for row in chain([columns], rows))


def write_json_lines(file: TextIO, rows: Iterable[dict[str, Any]]) -> None:
    file.writelines(f"{as_json(row)}\n" for row in rows)


def as_json(value: Any) -> str:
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


def as_text(cell: Any) -> str:
    if isinstance(cell, list | dict):
        return as_json(cell)
    return "" if cell is None else str(cell)


def spreadsheet_text(cell: Any) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    if isinstance(cell, float):
        return "" if math.isnan(cell) else str(cell)
    text = as_text(cell)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) and not NUMBER.fullmatch(text) else text


def arrow_types(rows: Iterable[Sequence[Any]], width: int) -> list[Any]:
    """The type that holds every value of each column unchanged, or else text."""
    import pyarrow as pa

    kinds: list[set[type]] = [set() for _ in range(width)]
    for row in rows:
        for seen, cell in zip(kinds, row, strict=True):
            seen.add(str if type(cell) is int and abs(cell) > 2**53 else type(cell))
    exact = [({bool}, pa.bool_()), ({int}, pa.int64()), ({float}, pa.float64()), ({int, float}, pa.float64())]
    return [next((arrow for kind, arrow in exact if seen - {type(None)} == kind), pa.string()) for seen in kinds]


def _write_parquet(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]], types: Sequence[Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema(zip(columns, types, strict=True))

    def as_batch(chunk: list[Sequence[Any]]) -> Any:
        arrays = [
            [None if cell is None else as_text(cell) for cell in cells] if kind == pa.string() else list(cells)
            for cells, kind in zip(zip(*chunk, strict=True), types, strict=True)
        ]
        return pa.record_batch(arrays, schema=schema)

    # Python objects are large, so few are held at once. A row group has many rows, since each group costs memory too.
    batch_rows = min(max(PARQUET_BATCH_CELLS // len(columns), 1), PARQUET_BATCH_ROWS)
    with pq.ParquetWriter(path, schema) as writer:
        for group in chunks(map(as_batch, chunks(rows, batch_rows)), PARQUET_GROUP_BATCHES):
            writer.write_table(pa.Table.from_batches(group))
