"""pandas DataFrames. pandas itself is not imported: whoever has a frame has loaded it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from minbert_hf.tables.table import Record, Table


def frame_table(name: str, frame: Any) -> Table:
    """The rows of a `frame`, which messages call `name`. They count from 1, whatever its index is."""

    def records() -> Iterator[Record]:
        cells = frame.astype(object).where(frame.notna(), None)
        for number, row in enumerate(cells.itertuples(index=False, name=None), start=1):
            yield number, [_plain(cell) for cell in row]

    return Table(name, [str(column) for column in frame.columns], records, "row")


def _plain(cell: Any) -> Any:
    """As JSON would give it. A frame that was read from Parquet holds its lists as arrays."""
    if isinstance(cell, dict):
        return {key: _plain(value) for key, value in cell.items()}
    if isinstance(cell, set | frozenset):
        cell = sorted(cell, key=str)
    if isinstance(cell, list | tuple | np.ndarray):
        return [_plain(item) for item in cell]
    return cell.item() if isinstance(cell, np.generic) else cell
