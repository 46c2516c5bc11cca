"""A number for each row, by which it is recognised again in another spelling."""

from collections.abc import Callable, Sequence

import cloudpickle
import numpy as np

from minbert_hf.data import text_keys
from minbert_hf.data.cache import CacheEntry
from minbert_hf.data.chunks import map_chunks
from minbert_hf.data.rows import Rows
from minbert_hf.model.texts import Row
from minbert_hf.storage.mapped import Arrays, spooled

cloudpickle.register_pickle_by_value(text_keys)  # or each worker would import this package, and torch with it

NO_FINGERPRINTS = np.empty(0, np.uint64)


def fingerprints(rows: Rows) -> np.ndarray:
    """One for each of the `rows`, whatever the order of a pair. Run folders store them, so a change is a new format."""
    return _hashes(text_keys.key_hashes, rows)


def digests(rows: Rows) -> np.ndarray:
    """A number for each of the `rows` that stands for exactly its texts."""
    return _hashes(text_keys.exact_hashes, rows)


def as_numbers(hashes: bytes) -> np.ndarray:
    """One for each eight bytes of `hashes`."""
    return np.frombuffer(hashes, ">u8").astype(np.uint64)


def among(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """True for those `values` that are in the sorted array `known`. `np.isin` would sort a copy of both."""
    if not len(known):
        return np.zeros(len(values), bool)
    return known.take(known.searchsorted(values), mode="clip") == values


def union(*parts: np.ndarray) -> np.ndarray:
    """The distinct values of all `parts`, sorted. `np.union1d` would build a hash table several times their size."""
    values = np.concatenate(parts)
    values.sort()
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return values[is_first]


def firsts(values: np.ndarray) -> np.ndarray:
    """Where each of the distinct `values` first occurs, ascending."""
    return np.sort(np.unique(values, return_index=True)[1])


def _hashes(function: Callable[[Sequence[Row]], bytes], rows: Rows) -> np.ndarray:
    def compute() -> Arrays:
        chunks = map_chunks(function, rows, "Comparing texts", "processes")
        return spooled({"all": as_numbers(chunk)} for chunk in chunks)

    return CacheEntry.of([text_keys], function.__name__, rows.digest).get(compute, by_row="all")["all"]
