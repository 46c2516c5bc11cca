"""Keep dev and test rows out of training."""

from collections.abc import Iterable, Sequence

import numpy as np

from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.model.tokenization import Row


class LeakGuard:
    def __init__(self, held_out: Iterable[Row]) -> None:
        self.held_out = np.empty(0, np.uint64)
        self.add(held_out)

    def add(self, held_out: Iterable[Row]) -> None:
        self.held_out = np.union1d(self.held_out, fingerprints(with_halves(list(dict.fromkeys(held_out)))))

    def safe(self, prints: np.ndarray) -> np.ndarray:
        """From the fingerprints of rows, the places of those that may be trained on."""
        return np.flatnonzero(~np.isin(prints, self.held_out))


def with_halves(rows: Sequence[Row]) -> list[Row]:
    """The rows, then each text of their pairs: a lone text also leaks as half of a pair."""
    return [*rows, *((text,) for row in rows if len(row) == 2 for text in row)]
