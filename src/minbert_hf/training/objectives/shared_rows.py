"""The rows of one table as tokens, for all the training sets that read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from minbert_hf.data.sources import TrainingSet
from minbert_hf.model.sequences import Sequences, ranges
from minbert_hf.model.texts import Row
from minbert_hf.model.windows import Windows
from minbert_hf.training.objectives.materials import Materials


@dataclass(frozen=True)
class SharedRows:
    """Every row that one of some training sets labels, as the sequences of one stream.

    A row is one sequence. If a task reads long texts whole, such a text is one for each of its windows, and tasks
    that cut read the first of these.
    """

    rows: list[Row]
    line_numbers: np.ndarray  # (rows,) ascending
    tokens: Sequences
    swapped: Sequences | None  # the same pairs in the other order, if a task wants that
    windows: Windows | None

    @classmethod
    def of(cls, parts: Sequence[TrainingSet], materials: Materials) -> Self:
        """The rows of `parts`, which all come from one table."""
        by_line: dict[int, Row] = {}
        for part in parts:
            by_line.update(zip(part.examples.line_numbers.tolist(), part.examples.rows, strict=True))
        line_numbers = np.array(sorted(by_line))
        rows = [by_line[number] for number in line_numbers.tolist()]

        has_spans = any(part.task.reads_tokens for part in parts)
        if has_spans or (any(part.task.reads_whole for part in parts) and materials.has_long_texts(rows)):
            windows = materials.row_tokenizer.windows([text for (text,) in rows])
            return cls(rows, line_numbers, windows.sequences, None, windows)
        tokens = materials.tokenize_and_report(", ".join(part.name for part in parts), rows)
        swapped = None
        if any(materials.recipe.tasks[part.task.name].swap_pairs for part in parts):
            swapped, _ = materials.tokenize([row[::-1] for row in rows])
        return cls(rows, line_numbers, tokens, swapped, None)

    def rows_of(self, part: TrainingSet) -> np.ndarray:
        """(examples,) the index in `rows` of each example of `part`."""
        return np.searchsorted(self.line_numbers, part.examples.line_numbers)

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

    def offsets(self, rows: np.ndarray) -> list[np.ndarray]:
        """For each of these `rows`, the (tokens, 2) characters of its text's tokens."""
        assert self.windows is not None
        return [self.windows.offsets_by_text[row] for row in rows]

    def by_sequence(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The `values` of these `rows` -> (sequences, ...). Each window has its row's, and all others have zeros."""
        spread = np.zeros((len(self.rows), *values.shape[1:]), values.dtype)
        spread[rows] = values
        return spread if self.windows is None else spread.repeat(self.windows.counts, axis=0)

    def by_token(self, rows: np.ndarray, values: Sequence[np.ndarray], filler: int) -> np.ndarray:
        """The `values` for the tokens of each of these `rows` -> (all of `tokens.ids`, ...), and elsewhere `filler`."""
        assert self.windows is not None
        sizes = self.windows.sizes
        spread = np.full((sizes.sum() + 1, *values[0].shape[1:]), filler, values[0].dtype)
        spread[ranges((sizes.cumsum() - sizes)[rows], sizes[rows])] = np.concatenate(values)
        return spread[self.windows.token_of_slot]  # [CLS] and [SEP] read the spare entry at the end
