"""Which rows form each step. This follows from the recipe and the data alone, never from time or processes."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from minbert_hf.recipes.recipe import Recipe, Sampling

FINAL_ANNEALING_POWER = 0.2  # Stickland and Murray (2019)


@dataclass(frozen=True)
class Supply:
    """What the plan needs to know of a stream of rows."""

    name: str
    costs: np.ndarray  # (rows,) the tokens that the encoder reads for each
    budget: float  # rows to draw
    goes_first: bool = False
    fewest_rows: int = 1  # in a batch: a loss that compares rows learns nothing from one or two


class Batch(NamedTuple):
    stream: int
    rows: np.ndarray


class Plan:
    """A step is `gradient_accumulation` passes through the encoder. A pass holds at most one batch of each stream."""

    def __init__(self, supplies: Sequence[Supply], recipe: Recipe) -> None:
        budgets = np.array([supply.budget for supply in supplies], float)
        if recipe.tokens:
            budgets *= recipe.tokens / sum(supply.budget * supply.costs.mean() for supply in supplies)
        fewest = np.array([supply.fewest_rows for supply in supplies])
        budgets = budgets.round().astype(int).clip(np.minimum(fewest, 2))
        self.orders = [
            _shuffled_epochs(supply, budget, recipe.seed) for supply, budget in zip(supplies, budgets, strict=True)
        ]
        first = np.array([supply.goes_first for supply in supplies])
        phases = [budgets * members for members in (first, ~first) if members.any()]
        counts = np.concatenate([_rows_per_pass(phase, fewest, recipe.batch_size, recipe.sampling) for phase in phases])
        self.drawn = np.pad(counts.cumsum(0), ((1, 0), (0, 0)))  # (passes + 1, streams) rows drawn before each pass
        self.passes_per_step = recipe.gradient_accumulation

    def __len__(self) -> int:
        return -(-(len(self.drawn) - 1) // self.passes_per_step)

    def step(self, number: int) -> list[list[Batch]]:
        marks = self.drawn[number * self.passes_per_step : (number + 1) * self.passes_per_step + 1]
        return [
            [
                Batch(int(stream), self.orders[stream][start[stream] : end[stream]])
                for stream in np.flatnonzero(end - start)
            ]
            for start, end in pairwise(marks)
        ]

    def digest(self) -> str:
        """The same for two plans only if every step has the same rows."""
        arrays = [self.drawn, *self.orders, np.array([self.passes_per_step])]
        return hashlib.sha256(b"".join(array.astype("<i8").tobytes() for array in arrays)).hexdigest()

    def rows_drawn(self, steps: int) -> np.ndarray:
        """(streams,) after this many steps."""
        return self.drawn[min(steps * self.passes_per_step, len(self.drawn) - 1)]


def _shuffled_epochs(supply: Supply, budget: int, seed: int) -> np.ndarray:
    generator, size = np.random.default_rng([seed, zlib.crc32(supply.name.encode())]), len(supply.costs)
    return np.concatenate([generator.permutation(size) for _ in range(-(-budget // size))])[:budget]


def _rows_per_pass(budgets: np.ndarray, fewest: np.ndarray, batch_size: int, sampling: Sampling) -> np.ndarray:
    """(passes, streams). Every stream gets exactly its budget; the sampling decides when."""
    most_batches = np.maximum(budgets // fewest, 1)
    if sampling == "mixed":
        passes = -(-budgets.sum() // batch_size)
        # A stream that cannot have its fewest rows in every pass has fewer batches, at even intervals.
        batches = np.minimum(passes, most_batches)
        batches_done = np.arange(passes + 1)[:, None] * batches // passes  # (passes + 1, streams)
        counts = np.diff(batches_done * budgets // batches, axis=0)
        return counts[counts.any(1)]
    sizes = np.maximum(batch_size, fewest)
    full_batches, rest = np.divmod(budgets, sizes)
    # A rest that is too small for a batch of its own joins the last one.
    batches = full_batches + ((rest >= fewest) | ((rest > 0) & (full_batches == 0)))
    streams = np.repeat(np.arange(len(budgets)), batches)
    turns = np.concatenate([np.arange(count) for count in batches])
    due = turns if sampling == "round_robin" else (turns + 0.5) / batches[streams]
    if sampling == "annealed":
        # A stream's share of the steps goes as budget ** power while the power falls, so small streams come late.
        time = np.linspace(0, 1, 257)
        shares = budgets ** (1 - (1 - FINAL_ANNEALING_POWER) * time[:, None])
        spent = (shares / shares.sum(1, keepdims=True)).cumsum(0)
        for stream in np.flatnonzero(budgets):
            share_spent = (spent[:, stream] - spent[0, stream]) / (spent[-1, stream] - spent[0, stream])
            due[streams == stream] = np.interp(due[streams == stream], share_spent, time)
    counts = np.zeros((len(streams), len(budgets)), int)
    is_last = turns == batches[streams] - 1
    rows_left = budgets[streams] - turns * sizes[streams]
    counts[np.arange(len(streams)), streams] = np.where(is_last, rows_left, sizes[streams])
    return counts[np.argsort(due, kind="stable")]


def deal(costs: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """The process of each row: longest first, to whichever has the least. Adds the rows' costs to `loads`."""
    owners = np.zeros(len(costs), int)
    for row in np.argsort(-costs, kind="stable"):
        owners[row] = loads.argmin()
        loads[owners[row]] += costs[row]
    return owners
