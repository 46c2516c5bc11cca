"""Which rows form each step. This follows from the recipe and the data alone, never from time or processes.

A run draws rows from streams: one for each table of training rows, and one for each objective. A pass is one
micro-batch of about `batch_size` rows through the encoder, and a step is `gradient_accumulation` passes. A `Batch` is
one stream's share of a pass. With two streams whose budgets are 6 and 2 rows, and a `batch_size` of 4, the rows of the
two in each pass are:

    proportional   (4, 0)  (0, 2)  (2, 0)
    mixed          (3, 1)  (3, 1)
"""

import hashlib
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from minbert_hf.recipes.recipe import Recipe, Sampling
from minbert_hf.storage.mapped import mapped, spooled

FINAL_ANNEALING_POWER = 0.2  # Stickland and Murray (2019)


@dataclass(frozen=True, eq=False, kw_only=True)
class Stream:
    """What the plan needs to know of a stream of rows."""

    name: str  # seeds the order of its rows
    lengths: np.ndarray  # (rows,) the tokens that the encoder reads for each
    budget: float  # how many rows to draw
    goes_first: bool = False  # its budget is spent before that of the others
    fewest_rows: int = 1  # in a batch: a loss that compares rows learns nothing from one or two


@dataclass(frozen=True)
class Batch[S: Stream]:
    """Some rows of one stream."""

    stream: S
    rows: np.ndarray  # their indices in the stream


class Plan[S: Stream]:
    """The batches of every step, for these `streams` under the budget and the sampling of a `recipe`."""

    def __init__(self, streams: Sequence[S], recipe: Recipe) -> None:
        self.streams = list(streams)
        self.passes_per_step = recipe.gradient_accumulation
        budgets = _whole_budgets(streams, recipe.tokens)
        # For each stream, the rows that it gives, in order.
        self.orders = {
            stream: _shuffled_epochs(stream, budget, recipe.seed)
            for stream, budget in zip(streams, budgets, strict=True)
        }
        fewest = np.array([stream.fewest_rows for stream in streams])
        goes_first = np.array([stream.goes_first for stream in streams])
        # Two phases: the streams that go first, then the rest. In each, the other phase's budgets are zero.
        phases = [budgets * members for members in (goes_first, ~goes_first) if members.any()]
        size = recipe.rows_per_batch
        counts = np.concatenate([_rows_per_pass(phase, fewest, size, recipe.sampling) for phase in phases])
        # (passes + 1, streams) how many rows have been drawn before each pass
        self._drawn = np.pad(counts.cumsum(0), ((1, 0), (0, 0)))

    def __len__(self) -> int:
        """The number of steps."""
        return math.ceil((len(self._drawn) - 1) / self.passes_per_step)

    def step(self, number: int) -> list[list[Batch[S]]]:
        """For each pass of the step with this `number`, its batches. Steps count from 0."""
        first_pass = number * self.passes_per_step
        marks = self._drawn[first_pass : first_pass + self.passes_per_step + 1]
        return [self._batches(starts, ends) for starts, ends in pairwise(marks)]

    def rows_drawn(self, steps: int) -> dict[S, int]:
        """How many rows each stream has given after this many `steps`."""
        passes = min(steps * self.passes_per_step, len(self._drawn) - 1)
        return dict(zip(self.streams, self._drawn[passes].tolist(), strict=True))

    def digest(self) -> str:
        """The same for two plans only if every step has the same rows."""
        arrays = [self._drawn, *self.orders.values(), np.array([self.passes_per_step])]
        content = hashlib.sha256()
        for array in arrays:
            content.update(np.ascontiguousarray(array, "<i8").data)
        return content.hexdigest()

    def ever_drawn(self, stream: S) -> np.ndarray:
        """The rows of a `stream` that some step has, ascending."""
        is_drawn = np.zeros(len(stream.lengths), bool)
        is_drawn[self.orders[stream]] = True
        return mapped(np.flatnonzero(is_drawn))

    def _batches(self, starts: np.ndarray, ends: np.ndarray) -> list[Batch[S]]:
        spans = zip(self.streams, starts, ends, strict=True)
        return [Batch(stream, self.orders[stream][start:end]) for stream, start, end in spans if end > start]


def _whole_budgets(streams: Sequence[Stream], tokens: int | None) -> np.ndarray:
    """(streams,) rows. With `tokens`, all are scaled by one factor, so that they hold about that many."""
    budgets = np.array([stream.budget for stream in streams], float)
    if tokens:
        budgets *= tokens / sum(stream.budget * stream.lengths.mean() for stream in streams)
    lowest = [min(stream.fewest_rows, 2) for stream in streams]  # one row, or two for a loss that compares rows
    return budgets.round().astype(int).clip(lowest)


def _shuffled_epochs(stream: Stream, budget: int, seed: int) -> np.ndarray:
    random = np.random.default_rng([seed, zlib.crc32(stream.name.encode())])
    size = len(stream.lengths)
    epochs = ({"rows": random.permutation(size)} for _ in range(math.ceil(budget / size)))
    return spooled(epochs)["rows"][:budget]


def _rows_per_pass(budgets: np.ndarray, fewest: np.ndarray, batch_size: int, sampling: Sampling) -> np.ndarray:
    """(passes, streams). Every stream gets exactly its budget; the sampling decides when."""
    if sampling == "mixed":
        return _mixed(budgets, fewest, batch_size)
    return _one_stream_per_pass(budgets, fewest, batch_size, sampling)


def _mixed(budgets: np.ndarray, fewest: np.ndarray, batch_size: int) -> np.ndarray:
    passes = math.ceil(budgets.sum() / batch_size)
    # A stream that cannot have its fewest rows in every pass has fewer batches, at even intervals.
    batches = np.clip(budgets // fewest, 1, passes)
    batches_done = np.arange(passes + 1)[:, None] * batches // passes  # (passes + 1, streams)
    counts = np.diff(batches_done * budgets // batches, axis=0)
    return counts[counts.any(1)]


def _one_stream_per_pass(budgets: np.ndarray, fewest: np.ndarray, batch_size: int, sampling: Sampling) -> np.ndarray:
    sizes = np.maximum(batch_size, fewest)
    full_batches, rest = np.divmod(budgets, sizes)
    # A rest that is too small for a batch of its own joins the last one.
    batches = full_batches + ((rest >= fewest) | ((rest > 0) & (full_batches == 0)))
    # For every batch of every stream: the stream, and the batch's number within it.
    streams = np.repeat(np.arange(len(budgets)), batches)
    turns = np.concatenate([np.arange(count) for count in batches])
    is_last = turns == batches[streams] - 1
    rows_left = budgets[streams] - turns * sizes[streams]
    counts = np.zeros((len(streams), len(budgets)), int)
    counts[np.arange(len(streams)), streams] = np.where(is_last, rows_left, sizes[streams])

    progress = (turns + 0.5) / batches[streams]  # how far its stream is at each batch
    if sampling == "round_robin":
        due = turns
    elif sampling == "annealed":
        due = _annealed_times(progress, streams, budgets)
    else:
        due = progress
    return counts[np.argsort(due, kind="stable")]


def _annealed_times(progress: np.ndarray, streams: np.ndarray, budgets: np.ndarray) -> np.ndarray:
    """When each batch is due, from 0 to 1.

    A stream's share of the steps goes as budget ** power while the power falls, so small streams come late.
    """
    time = np.linspace(0, 1, 257)
    shares = budgets ** (1 - (1 - FINAL_ANNEALING_POWER) * time[:, None])
    spent = (shares / shares.sum(1, keepdims=True)).cumsum(0)  # (time, streams)
    due = progress.copy()
    for stream in np.flatnonzero(budgets):
        progress_by_time = (spent[:, stream] - spent[0, stream]) / (spent[-1, stream] - spent[0, stream])
        due[streams == stream] = np.interp(progress[streams == stream], progress_by_time, time)
    return due
