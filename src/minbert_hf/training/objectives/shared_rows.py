"""The rows of one table as tokens, for all the training sets that read it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from minbert_hf.data.fingerprints import union
from minbert_hf.data.rows import Rows
from minbert_hf.data.sources import TrainingSet
from minbert_hf.model.sequences import Sequences, ranges
from minbert_hf.model.texts import Row
from minbert_hf.model.windows import SPECIAL
from minbert_hf.storage.mapped import Arrays, mapped
from minbert_hf.training.objectives.materials import Materials


@dataclass(frozen=True)
class StoredWindows:
    """What training needs of `Windows`, in a form that can be made chunk by chunk. Only spans need the last three."""

    counts: np.ndarray  # (rows,) how many windows each has
    shares: np.ndarray  # (windows,)
    sizes: np.ndarray | None = None  # (rows,) how many tokens each has
    offsets: np.ndarray | None = None  # (tokens, 2)
    places: np.ndarray | None = None  # (slots,) the token in each, counted within its text; or SPECIAL

    @classmethod
    def of(cls, rows: Rows, has_spans: bool, materials: Materials) -> tuple[Sequences, Self]:
        """The windows of `rows`, and what is known of them."""

        def compute(chunk: Sequence[Row]) -> Arrays:
            windows = materials.row_tokenizer.windows([text for (text,) in chunk])
            tokens = windows.sequences
            arrays = {"ids": tokens.ids, "lengths": tokens.lengths, "counts": windows.counts, "shares": windows.shares}
            if not has_spans:
                return arrays
            within_text = ranges(np.zeros_like(windows.sizes), windows.sizes)
            places = np.append(within_text, SPECIAL).astype(np.int32)[windows.token_of_slot]
            return arrays | {"sizes": windows.sizes, "offsets": windows.offsets, "places": places}

        arrays = materials.tokenized(compute, rows, has_spans)
        return Sequences(arrays.pop("ids"), arrays.pop("lengths")), cls(**arrays)

    @cached_property
    def firsts(self) -> np.ndarray:
        """(rows,) the index of each row's first window."""
        return mapped(self.counts.cumsum() - self.counts)


@dataclass(frozen=True)
class SharedRows:
    """Every row that one of some training sets labels, as the sequences of one stream.

    A row is one sequence. If a task reads long texts whole, such a text is one for each of its windows, and tasks
    that cut read the first of these.
    """

    rows: Rows  # in the table's order
    tokens: Sequences
    swapped: Sequences | None  # the same pairs in the other order, if a task wants that
    windows: StoredWindows | None

    @classmethod
    def of(cls, parts: Sequence[TrainingSet], materials: Materials) -> Self:
        """The rows of `parts`, which all come from one table."""
        rows = parts[0].examples.rows
        if len(parts) > 1:
            rows = rows.at(union(*(part.examples.rows.positions for part in parts)))

        has_spans = any(part.task.reads_tokens for part in parts)
        if has_spans or (any(part.task.reads_whole for part in parts) and materials.has_long_texts(rows)):
            tokens, windows = StoredWindows.of(rows, has_spans, materials)
            return cls(rows, tokens, None, windows)
        tokens = materials.tokenize_and_report(", ".join(part.name for part in parts), rows)
        swapped = None
        if any(materials.recipe.tasks[part.task.name].swap_pairs for part in parts):
            swapped, _ = materials.tokenize(rows, swapped=True)
        return cls(rows, tokens, swapped, None)

    def rows_of(self, part: TrainingSet) -> np.ndarray:
        """(examples,) the index in `rows` of each example of `part`."""
        return np.searchsorted(self.rows.positions, part.examples.rows.positions)

    def sequences_read(self, part: TrainingSet) -> np.ndarray:
        """The sequences in which the task of `part` has a target."""
        rows = self.rows_of(part)
        if self.windows is None:
            return rows
        firsts = self.windows.firsts[rows]
        return ranges(firsts, self.windows.counts[rows]) if part.task.reads_whole else firsts

    def rows_in(self, sequences: np.ndarray) -> np.ndarray:
        """The row from which each of these `sequences` comes."""
        if self.windows is None:
            return sequences
        return np.arange(len(self.rows)).repeat(self.windows.counts)[sequences]

    def offsets(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """For each of these `rows`, the (tokens, 2) characters of its text's tokens."""
        assert self.windows and self.windows.sizes is not None and self.windows.offsets is not None
        ends = self.windows.sizes.cumsum()
        for row in rows:
            yield self.windows.offsets[ends[row] - self.windows.sizes[row] : ends[row]]

    def by_sequence(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The `values` of these `rows` -> (sequences, ...). Each window has its row's, and all others have zeros."""
        spread = np.zeros((len(self.rows), *values.shape[1:]), values.dtype)
        spread[rows] = values
        return mapped(spread if self.windows is None else spread.repeat(self.windows.counts, axis=0))

    def by_token(self, rows: np.ndarray, values: Iterable[np.ndarray], filler: np.ndarray) -> np.ndarray:
        """The `values` for the tokens of each of these `rows` -> (all of `tokens.ids`, ...), and elsewhere `filler`."""
        assert self.windows and self.windows.places is not None
        spread = np.full((len(self.tokens.ids), *filler.shape), filler)
        borders = np.append(self.tokens.starts[self.windows.firsts], len(spread))
        for row, own in zip(rows, values, strict=True):
            slots = slice(borders[row], borders[row + 1])
            places = self.windows.places[slots]
            spread[slots][places != SPECIAL] = own[places[places != SPECIAL]]
        return mapped(spread)
