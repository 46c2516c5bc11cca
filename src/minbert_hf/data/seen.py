"""The rows that a run trained on, kept in its folder as fingerprints."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from minbert_hf.data.fingerprints import NO_FINGERPRINTS, among, fingerprints, union
from minbert_hf.data.migrations import format_1_fingerprints
from minbert_hf.data.rows import Rows
from minbert_hf.model.errors import MinBertError
from minbert_hf.storage.atomic import staged
from minbert_hf.storage.mapped import mapped

SEEN_FILE = "seen-rows.npy"
INHERITED_FILE = "seen-rows-format-1.npy"


@dataclass(frozen=True)
class SeenRows:
    """Two sorted arrays of fingerprints."""

    fingerprints: np.ndarray = field(default_factory=NO_FINGERPRINTS.copy)
    format_1: np.ndarray = field(default_factory=NO_FINGERPRINTS.copy)  # of a format 1 run, whose rows are gone

    @classmethod
    def read(cls, folder: Path, run_format: int) -> Self | None:
        """Those of the run in `folder`, which has this `run_format`; None if it kept none."""
        if not (folder / SEEN_FILE).is_file():
            return None
        own = _read_sorted(folder / SEEN_FILE)
        if run_format == 1:
            return cls(format_1=own)
        if (folder / INHERITED_FILE).is_file():
            return cls(own, _read_sorted(folder / INHERITED_FILE))
        return cls(own)

    def write(self, folder: Path) -> None:
        """Save them in a run's `folder`."""
        with staged(folder) as staging:
            np.save(staging / SEEN_FILE, self.fingerprints)
            if len(self.format_1):
                np.save(staging / INHERITED_FILE, self.format_1)

    def with_rows(self, more: np.ndarray) -> Self:
        """These, and the rows with the fingerprints `more`."""
        return type(self)(mapped(union(self.fingerprints, more)), self.format_1)

    def contains(self, rows: Rows) -> np.ndarray:
        """(rows,) true for those of `rows` that the run trained on."""
        found = among(fingerprints(rows), self.fingerprints)
        if len(self.format_1):
            found |= among(format_1_fingerprints(rows), self.format_1)
        return found


def _read_sorted(path: Path) -> np.ndarray:
    damaged = MinBertError(f"{path} is damaged. Delete it to go on without knowing the training rows.")
    try:
        values = np.load(path)
    except ValueError, EOFError:
        raise damaged from None
    if (values[1:] <= values[:-1]).any():
        raise damaged
    return values
