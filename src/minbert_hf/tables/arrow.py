"""Parquet files and `datasets` datasets, whose rows come in Arrow batches."""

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
        except (pa.ArrowException, OSError, UnicodeError):
            raise damaged from None

    try:
        file = pq.ParquetFile(path)
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, UnicodeError):
        raise damaged from None
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        if group.total_byte_size > MAX_LINE_CHARACTERS * max(group.num_rows, 1):
            raise MinBertError(f"{name} has rows over the limit of {MAX_LINE_CHARACTERS:,} bytes.")
    return Table(name, file.schema_arrow.names, records, "row", arrow_types=file.schema_arrow.types)


def dataset_table(name: str, dataset: "Dataset") -> Table:
    """The rows of a `dataset`, which messages call `name`."""
    import datasets

    features = enumerate(dataset.features.values())
    class_names = {index: feature.names for index, feature in features if isinstance(feature, datasets.ClassLabel)}
    in_batches = dataset.with_format("arrow")
    return Table(name, list(dataset.features), lambda: _records(in_batches.iter(BATCH_ROWS)), "row", class_names)


def _records(batches: Iterable[Any]) -> Iterator[Record]:
    rows = (zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in batches)
    return enumerate(chain.from_iterable(rows), start=1)
