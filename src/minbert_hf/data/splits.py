"""Choose dev rows for the tasks that have no dev source.

There is one split for all of them, and it is a split of texts: a row is known by its fingerprint. Tasks that read one
table therefore hold out the same rows, and a repeated row lies on one side only.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from minbert_hf.data.examples import Examples
from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.model.tasks import Task

FEWEST_DEV_ROWS = 2


@dataclass(frozen=True)
class Pool:
    """A task's main training source."""

    task: Task
    examples: Examples
    fingerprints: np.ndarray  # (rows,)
    dev_fraction: float | None  # None if the task has a dev source, and only needs its classes protected

    @cached_property
    def halves(self) -> np.ndarray:
        """(rows, 2) the fingerprints of the two texts of each pair."""
        return fingerprints([(text,) for row in self.examples.rows for text in row]).reshape(-1, 2)


def hold_out(pools: Sequence[Pool], guarded: np.ndarray, trained: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """For each task that needs them, the indices of its dev rows.

    Args:
        pools: One for each task.
        guarded: The fingerprints that the recipe's dev and test sources already keep out of training.
        trained: The fingerprints that a run has been trained on, which must never be scored.
        seed: Decides which rows are chosen.
    """
    # Pairs go first, since their halves are held out with them. Then the task that wants most.
    needy = [pool for pool in pools if pool.dev_fraction]
    needy.sort(key=lambda pool: (not pool.task.pair, -(pool.dev_fraction or 0)))
    if not needy:
        return {}
    has_single_texts = any(not pool.task.pair for pool in pools)
    reserved = trained  # never held out
    for pool in pools:
        reserved = np.union1d(reserved, _one_row_of_each_class(pool, reserved, guarded, seed))
    held = np.empty(0, np.uint64)
    passed_over = np.empty(0, np.uint64)  # left for training by an earlier task
    for pool in needy:
        free = ~np.isin(pool.fingerprints, reserved)
        if pool.task.pair and has_single_texts:
            free &= ~np.isin(pool.halves, np.setdiff1d(reserved, trained)).any(1)
        chosen = _choose(pool, free, np.isin(pool.fingerprints, held), np.isin(pool.fingerprints, passed_over), seed)
        held = np.union1d(held, pool.fingerprints[chosen])
        if pool.task.pair and has_single_texts:
            held = np.union1d(held, np.setdiff1d(pool.halves[chosen], reserved))
        passed_over = np.union1d(passed_over, pool.fingerprints)
    return {pool.task.name: np.flatnonzero(np.isin(pool.fingerprints, held)) for pool in needy}


def in_label_order(examples: Examples, seed: int) -> np.ndarray:
    """The rows' indices by label, and shuffled within each. Taking evenly from these stratifies classes and scores."""
    return np.lexsort((np.random.default_rng(seed).random(len(examples)), examples.labels))


def evenly(order: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` entries at even intervals."""
    count = min(len(order), max(count, 0))
    return order[((np.arange(count) + 0.5) * len(order) / max(count, 1)).astype(int)]


def _one_row_of_each_class(pool: Pool, reserved: np.ndarray, guarded: np.ndarray, seed: int) -> np.ndarray:
    """Fingerprints to keep for training, for the classes that have none among `reserved`."""
    if not pool.task.labels:
        return np.empty(0, np.uint64)
    labels = pool.examples.labels
    usable = ~np.isin(pool.fingerprints, guarded)
    covered = np.isin(labels, labels[usable & np.isin(pool.fingerprints, reserved)])
    order = in_label_order(pool.examples, seed)
    order = order[(usable & ~covered)[order]]
    return pool.fingerprints[order[np.unique(labels[order], return_index=True)[1]]]


def _choose(pool: Pool, free: np.ndarray, held: np.ndarray, passed_over: np.ndarray, seed: int) -> np.ndarray:
    """More dev rows, one for each distinct text. The three masks are (rows,)."""
    _, first_rows, copies = np.unique(pool.fingerprints, return_index=True, return_counts=True)
    wanted = max(FEWEST_DEV_ROWS, round((pool.dev_fraction or 0) * len(first_rows)))
    missing = wanted - int(held[first_rows].sum())
    # A text with more copies than that would be most of the dev rows.
    candidates = np.zeros(len(free), bool)
    candidates[first_rows[copies <= max(wanted, np.median(copies) if len(copies) else 0)]] = True
    order = in_label_order(pool.examples, seed)
    order = order[(candidates & free & ~held)[order]]
    chosen = evenly(order[~passed_over[order]], missing)
    # Every further dev row is lost to the other tasks' training. So only a task that has few labels in the shared dev
    # rows takes more, and only up to half of its share.
    shortfall = max(FEWEST_DEV_ROWS, wanted // 2) - (wanted - missing) - len(chosen)
    return np.concatenate([chosen, evenly(order[passed_over[order]], shortfall)])
