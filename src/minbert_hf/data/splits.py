"""Choose dev rows for the tasks that have no dev source.

There is one split for all of them, and it is a split of texts: a row is known by its fingerprint. Tasks that read one
table therefore hold out the same rows, and a repeated row lies on one side only.

The tasks choose in turn. Each starts with the rows that are held out already, and fills its share from rows that no
earlier task has left for training. It takes some of those others only if it could not be scored otherwise.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from minbert_hf.data.examples import Examples
from minbert_hf.data.fingerprints import NO_FINGERPRINTS, among, fingerprints, union
from minbert_hf.data.kinds import NO_CLASS, targets_of
from minbert_hf.data.sources import TrainingSet
from minbert_hf.model.tasks import Task

FEWEST_DEV_ROWS = 2


def hold_out(
    parts: Sequence[TrainingSet], fractions: Mapping[str, float], guarded: np.ndarray, trained: np.ndarray, seed: int
) -> dict[str, Examples]:
    """The dev rows of each task in `fractions`.

    Args:
        parts: The `train` source of every task, also of those that have a dev source.
        fractions: By task, the share of its rows to hold out.
        guarded: The fingerprints that the recipe's dev and test sources already keep out of training.
        trained: The fingerprints that a run has been trained on, which must never be scored.
        seed: Decides which rows are chosen.
    """
    if not fractions:
        return {}
    split = _Split(seed, trained, has_single_texts=any(not part.task.pair for part in parts))
    for part in parts:
        split.protect_classes(part, guarded)
        if part.task.name not in fractions and not part.task.pair:
            split.leave_for_training(part)
    # Single texts go first: a held-out pair takes its two texts away from them, so pairs must follow their choice.
    choosers = [part for part in parts if part.task.name in fractions]
    choosers.sort(key=lambda part: (part.task.pair, -fractions[part.task.name]))
    for part in choosers:
        split.choose(part, fractions[part.task.name])
    return {part.task.name: part.examples[np.flatnonzero(among(part.fingerprints, split.held))] for part in choosers}


def in_label_order(task: Task, examples: Examples, seed: int) -> np.ndarray:
    """The indices of a `task`'s `examples` by label, shuffled by `seed` within each. An even pick is stratified."""
    shuffled = np.random.default_rng(seed).random(len(examples))
    return np.lexsort((shuffled, targets_of(task).strata(examples.labels)))


def evenly(order: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` entries of `order`, at even intervals."""
    count = min(len(order), max(count, 0))
    positions = (np.arange(count) + 0.5) * len(order) / max(count, 1)
    return order[positions.astype(int)]


@dataclass
class _Split:
    """Four sorted sets of fingerprints, which grow as the tasks choose."""

    seed: int
    trained: np.ndarray  # never held out
    has_single_texts: bool
    protected: np.ndarray = field(default_factory=NO_FINGERPRINTS.copy)  # never held out either: the last of some class
    held: np.ndarray = field(default_factory=NO_FINGERPRINTS.copy)
    decided: np.ndarray = field(default_factory=NO_FINGERPRINTS.copy)  # held out, or left for training

    def protect_classes(self, part: TrainingSet, guarded: np.ndarray) -> None:
        """Keep one row for training of each class that has none yet."""
        rows, classes = targets_of(part.task).occurrences(part.examples.labels)
        texts = part.fingerprints[rows]
        usable = ~among(texts, guarded)
        is_kept = among(texts, self.trained) | among(texts, self.protected)
        wanted = np.flatnonzero(usable & ~np.isin(classes, classes[usable & is_kept]))
        ranks = np.argsort(in_label_order(part.task, part.examples, self.seed))
        wanted = wanted[np.argsort(ranks[rows[wanted]], kind="stable")]
        self.protected = union(self.protected, texts[_first_of_each(wanted, classes)])

    def leave_for_training(self, part: TrainingSet) -> None:
        self.decided = union(self.decided, part.fingerprints)

    def choose(self, part: TrainingSet, fraction: float) -> None:
        """Hold out `fraction` of the distinct rows of `part`."""
        _, first_rows, copies = np.unique(part.fingerprints, return_index=True, return_counts=True)
        if not len(first_rows):
            return
        share = max(FEWEST_DEV_ROWS, round(fraction * len(first_rows)))
        is_candidate = np.zeros(len(part.examples), bool)
        # A text with more copies than the whole share would be most of the dev rows.
        is_candidate[first_rows[copies <= max(share, np.median(copies))]] = True
        is_candidate &= ~among(part.fingerprints, self.trained) & ~self._touches(part, self.protected)
        is_costly = self._touches(part, self.decided[~among(self.decided, self.held)])  # to another task's training
        order = in_label_order(part.task, part.examples, self.seed)

        def open_rows() -> np.ndarray:
            return order[(is_candidate & ~among(part.fingerprints, self.held))[order]]

        def fill(rows: np.ndarray, total: int) -> None:
            missing = total - int(among(part.fingerprints[first_rows], self.held).sum())
            self._hold(part, evenly(rows, missing))

        fill(open_rows()[~is_costly[open_rows()]], share)
        fill(open_rows(), max(FEWEST_DEV_ROWS, share // 2))
        self._hold(part, self._rows_of_unscored_classes(part, open_rows(), first_rows, fraction))
        self.leave_for_training(part)

    def _hold(self, part: TrainingSet, rows: np.ndarray) -> None:
        self.held = union(self.held, part.fingerprints[rows])

    def _touches(self, part: TrainingSet, texts: np.ndarray) -> np.ndarray:
        """(rows,) true where holding a row out would take one of `texts` out of training."""
        found = among(part.fingerprints, texts)
        if part.task.pair and self.has_single_texts:
            halves = fingerprints(part.examples.rows.texts())
            found |= among(halves, texts).reshape(-1, 2).any(1)
        return found

    def _rows_of_unscored_classes(
        self, part: TrainingSet, rows: np.ndarray, first_rows: np.ndarray, fraction: float
    ) -> np.ndarray:
        """One of `rows` for each class that has no dev row, though its share would be two or more."""
        classes = targets_of(part.task).class_numbers(part.examples.labels)
        numbers, sizes = np.unique(classes[first_rows], return_counts=True)
        scored = classes[among(part.fingerprints, self.held)]
        unscored = np.setdiff1d(numbers[sizes * fraction >= 2], [NO_CLASS, *scored])
        return _first_of_each(rows[np.isin(classes[rows], unscored)], classes)


def _first_of_each(rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The first of `rows` in each class."""
    _, firsts = np.unique(classes[rows], return_index=True)
    return rows[firsts]
