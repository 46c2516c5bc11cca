"""Keep dev and test rows out of training."""

from collections.abc import Iterable

import numpy as np

from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.model.tokenization import Row


class LeakGuard:
    def __init__(self, held_out: Iterable[Row]) -> None:
        rows = list(dict.fromkeys(held_out))
        halves = [(text,) for row in rows if len(row) == 2 for text in row]  # a lone text also leaks as half of a pair
        self.held_out = fingerprints(rows + halves)

    def safe(self, prints: np.ndarray) -> np.ndarray:
        """From the fingerprints of rows, the places of those that may be trained on."""
        return np.flatnonzero(~np.isin(prints, self.held_out))
