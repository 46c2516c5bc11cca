"""Parquet files and `datasets` datasets, whose rows come in Arrow batches."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minbert_hf.model.errors import MinBertError
from minbert_hf.tables.table import Record, Table
from minbert_hf.tables.text import MAX_LINE_CHARACTERS

if TYPE_CHECKING:
    from datasets import Dataset

BATCH_ROWS = 4096


def read_parquet(name: str, path: Path) -> Table:
    """The Parquet file at `path`, which messages call `name`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    damaged = MinBertError(f"{name} is not a whole Parquet file.")

    def records() -> Iterator[Record]:
        try:
            yield from _records(file.iter_batches(BATCH_ROWS))
        except pa.ArrowException, OSError, UnicodeError:
            raise damaged from None

    try:
        file = pq.ParquetFile(path)
    except PermissionError:
        raise
    except pa.ArrowException, OSError, UnicodeError:
        raise damaged from None
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        if group.total_byte_size > MAX_LINE_CHARACTERS * max(group.num_rows, 1):
            raise MinBertError(f"{name} has rows over the limit of {MAX_LINE_CHARACTERS:,} bytes.")
    schema = file.schema_arrow
    try:  # a file that `datasets` wrote describes its columns
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    except TypeError, KeyError, ValueError:
        features = {}
    nested = {field.name: features.get(field.name) for field in schema if pa.types.is_nested(field.type)}
    return Table(name, schema.names, records, "row", _class_names(schema.names, nested), schema.types)


def dataset_table(name: str, dataset: Dataset) -> Table:
    """The rows of a `dataset`, which messages call `name`."""
    columns = list(dataset.features)
    class_names = _class_names(columns, dataset.features.to_dict())
    in_batches = dataset.with_format("arrow")

    def digest() -> str:
        """By content: the library's own fingerprint of a generated dataset stays when its rows change."""
        content = hashlib.sha256(Path(__file__).read_bytes())
        for table in in_batches.iter(BATCH_ROWS):
            content.update(table.schema.serialize())
            for batch in table.to_batches():
                content.update(batch.serialize())
        return content.hexdigest()

    return Table(name, columns, lambda: _records(in_batches.iter(BATCH_ROWS)), "row", class_names, digest=digest)


def _class_names(columns: list[str], features: dict[str, Any]) -> dict[int, list[str]]:
    """By index, the names of the `ClassLabel` in each of the `columns` that has one. `features` are in JSON form."""

    def within(feature: Any) -> list[str]:
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            return feature["names"]
        parts = feature.values() if isinstance(feature, dict) else feature
        return next(filter(None, map(within, parts)), []) if isinstance(feature, dict | list) else []

    return {index: names for index, column in enumerate(columns) if (names := within(features.get(column)))}


def _records(batches: Iterable[Any]) -> Iterator[Record]:
    rows = (zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in batches)
    return enumerate(chain.from_iterable(rows), start=1)
