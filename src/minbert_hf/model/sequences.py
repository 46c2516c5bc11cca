"""Token sequences of different lengths, stored end to end on the host."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise

import numpy as np


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each `range(start, start + length)` in turn: starts [5, 0] and lengths [2, 3] give [5, 6, 0, 1, 2]."""
    offsets = lengths.cumsum() - lengths  # where each range begins in the result
    return np.repeat(starts - offsets, lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Sequences:
    """The sequences [7, 8] and [9] have `ids` [7, 8, 9] and `lengths` [2, 1]. An array of indices picks some."""

    ids: np.ndarray  # (tokens,)
    lengths: np.ndarray  # (sequences,)

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]]) -> "Sequences":
        """From the ids of each sequence."""
        return cls(np.fromiter(chain.from_iterable(rows), np.int32), np.fromiter(map(len, rows), np.int64))

    @classmethod
    def concatenate(cls, parts: Sequence["Sequences"]) -> "Sequences":
        """The sequences of all `parts`, in order."""
        if not parts:
            return cls.from_lists([])
        return cls(np.concatenate([part.ids for part in parts]), np.concatenate([part.lengths for part in parts]))

    @cached_property
    def starts(self) -> np.ndarray:
        """(sequences,) where each begins in `ids`."""
        return self.lengths.cumsum() - self.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[np.ndarray]:
        borders = [0, *self.lengths.cumsum().tolist()]
        return (self.ids[start:end] for start, end in pairwise(borders))

    def __getitem__(self, indices: np.ndarray) -> "Sequences":
        return Sequences(self.ids[self.token_indices(indices)], self.lengths[indices])

    def token_indices(self, indices: np.ndarray) -> np.ndarray:
        """Where the tokens of the sequences at `indices` lie in `ids`."""
        return ranges(self.starts[indices], self.lengths[indices])

    def count(self, token: int) -> np.ndarray:
        """(sequences,) how often each holds `token`."""
        return np.add.reduceat(self.ids == token, self.starts, dtype=np.int64)

    def in_second_text(self, separator: int) -> np.ndarray:
        """(tokens,) true for those after their sequence's first `separator`."""
        is_separator = self.ids == separator
        separators_before = is_separator.cumsum() - is_separator
        return separators_before > np.repeat(separators_before[self.starts], self.lengths)

    def split_pairs(self, separator: int) -> "Sequences":
        """`[CLS] a [SEP] b [SEP]` -> `[CLS] a [SEP]`, `[CLS] b [SEP]`; also for RoBERTa's doubled `separator`."""
        separators = np.flatnonzero(self.ids == separator)
        ends = self.starts + self.lengths
        first_end = separators[np.searchsorted(separators, self.starts)] + 1
        second_start = separators[np.searchsorted(separators, ends - 1) - 1]  # a separator, which becomes [CLS]
        starts = np.column_stack([self.starts, second_start]).ravel()
        lengths = np.column_stack([first_end, ends]).ravel() - starts
        texts = Sequences(self.ids[ranges(starts, lengths)], lengths)
        texts.ids[texts.starts[1::2]] = self.ids[self.starts]
        return texts

    def distinct(self) -> tuple["Sequences", np.ndarray]:
        """Each different sequence once, and the indices with which `distinct[indices]` gives all of them back."""
        numbers: dict[bytes, int] = {}
        indices = np.fromiter((numbers.setdefault(ids.tobytes(), len(numbers)) for ids in self), np.int64)
        _, first_occurrences = np.unique(indices, return_index=True)
        return self[first_occurrences], indices

    def batches(self, max_tokens: int) -> list[np.ndarray]:
        """The sequences' indices, longest first, in groups of about `max_tokens` tokens."""
        if not len(self):
            return []
        order = np.argsort(-self.lengths, kind="stable")
        batch_numbers = (self.lengths[order].cumsum() - 1) // max_tokens
        return np.split(order, np.flatnonzero(np.diff(batch_numbers)) + 1)

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """(sequences, longest) ids, and the mask of real tokens."""
        mask = np.arange(self.lengths.max()) < self.lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = self.ids
        return ids, mask
