"""Keep dev and test rows out of training."""

from collections.abc import Iterable

import numpy as np

from minbert_hf.data.fingerprints import NO_FINGERPRINTS, among, fingerprints, union
from minbert_hf.data.rows import Rows


class LeakGuard:
    """Knows the fingerprints of the rows in the tables that are `held_out`, and of each text in their pairs."""

    def __init__(self, held_out: Iterable[Rows]) -> None:
        self.held_out = NO_FINGERPRINTS
        for rows in held_out:
            self.add(rows)

    def add(self, held_out: Rows) -> None:
        """Guard more rows that are `held_out`."""
        self.held_out = union(self.held_out, *map(fingerprints, with_halves(held_out)))

    def safe(self, candidates: np.ndarray) -> np.ndarray:
        """The indices of those fingerprints in `candidates` that may be trained on."""
        return np.flatnonzero(~among(candidates, self.held_out))


def with_halves(rows: Rows) -> list[Rows]:
    """The `rows`, and if they are pairs, each of their texts: a lone text also leaks as half of a pair."""
    return [rows, rows.texts()] if rows.width == 2 else [rows]
