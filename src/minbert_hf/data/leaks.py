"""Keep dev and test rows out of training."""

from collections.abc import Iterable, Sequence

import numpy as np

from minbert_hf.data.fingerprints import fingerprints, no_fingerprints
from minbert_hf.model.texts import Row


class LeakGuard:
    """Knows the fingerprints of the rows that are `held_out`, and of each text in their pairs."""

    def __init__(self, held_out: Iterable[Row]) -> None:
        self.held_out = no_fingerprints()
        self.add(held_out)

    def add(self, held_out: Iterable[Row]) -> None:
        """Guard more rows that are `held_out`."""
        distinct = list(dict.fromkeys(held_out))
        self.held_out = np.union1d(self.held_out, fingerprints(with_halves(distinct)))

    def safe(self, candidates: np.ndarray) -> np.ndarray:
        """The indices of those fingerprints in `candidates` that may be trained on."""
        return np.flatnonzero(~np.isin(candidates, self.held_out))


def with_halves(rows: Sequence[Row]) -> list[Row]:
    """The `rows`, then each text of their pairs: a lone text also leaks as half of a pair."""
    return [*rows, *((text,) for row in rows if len(row) == 2 for text in row)]
