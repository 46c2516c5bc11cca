"""Token sequences of different lengths, stored end to end on the host."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise

import numpy as np


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of `range(start, start + length)` for each start and length."""
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Sequences:
    ids: np.ndarray  # (tokens,)
    lengths: np.ndarray  # (sequences,)

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]]) -> "Sequences":
        return cls(np.fromiter(chain.from_iterable(rows), np.int32), np.fromiter(map(len, rows), np.int64))

    @classmethod
    def concatenate(cls, parts: Sequence["Sequences"]) -> "Sequences":
        parts = parts or [cls.from_lists([])]
        return cls(np.concatenate([part.ids for part in parts]), np.concatenate([part.lengths for part in parts]))

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.ids[start:end] for start, end in pairwise([0, *self.lengths.cumsum().tolist()]))

    def __getitem__(self, rows: np.ndarray) -> "Sequences":
        return Sequences(self.ids[ranges(self.starts[rows], self.lengths[rows])], self.lengths[rows])

    def count(self, token: int) -> np.ndarray:
        """How often each sequence holds `token`."""
        return np.add.reduceat(self.ids == token, self.starts, dtype=np.int64)

    def segments(self, separator: int) -> np.ndarray:
        """(tokens,) 0 up to and including each sequence's first separator, then 1."""
        is_separator = self.ids == separator
        before = is_separator.cumsum() - is_separator
        return (before > np.repeat(before[self.starts], self.lengths)).astype(np.int64)

    def split_pairs(self, separator: int) -> "Sequences":
        """`[CLS] a [SEP] b [SEP]` -> `[CLS] a [SEP]`, `[CLS] b [SEP]`; also for RoBERTa's doubled separator."""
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
        """Each different sequence once, and for every sequence its place among those."""
        places: dict[bytes, int] = {}
        inverse = np.fromiter((places.setdefault(ids.tobytes(), len(places)) for ids in self), np.int64)
        return self[np.unique(inverse, return_index=True)[1]], inverse

    def batches(self, max_tokens: int) -> list[np.ndarray]:
        """Row numbers, longest first, in groups of about `max_tokens` tokens."""
        order = np.argsort(-self.lengths, kind="stable")
        batch_of_row = (self.lengths[order].cumsum() - 1) // max_tokens
        return np.split(order, np.flatnonzero(np.diff(batch_of_row)) + 1) if len(order) else []

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """(sequences, longest) ids and the mask of real tokens."""
        mask = np.arange(self.lengths.max()) < self.lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = self.ids
        return ids, mask
