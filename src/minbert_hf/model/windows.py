"""Texts of any length, as overlapping windows that each fit the model.

With room for 8 tokens, a text of 13 has two windows that share a quarter of that room. A token's answer is kept from
the window in which it has more context:

    text       a b c d e f g h i j k l m
    window 0   A B C D E F G h
    window 1               g H I J K L M

A text's first window is the sequence that truncation gives, so a task that cuts can read it in the same pass.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from .sequences import Sequences, ranges

SPECIAL = -1  # in place of a text's token, for [CLS] and [SEP]


@dataclass(frozen=True)
class Windows:
    """The windows of some texts. A slot is a position in `sequences.ids`; tokens are numbered through all texts."""

    sequences: Sequences  # each text's windows are adjacent
    counts: np.ndarray  # (texts,) how many windows each has
    sizes: np.ndarray  # (texts,) how many tokens each has
    offsets: np.ndarray  # (tokens, 2) the characters of each token in its text
    token_of_slot: np.ndarray  # (slots,) or SPECIAL
    slot_of_token: np.ndarray  # (tokens,) the slot whose answer is kept

    @classmethod
    def of(cls, texts: Sequences, offsets: np.ndarray, max_tokens: int, cls_id: int, sep_id: int) -> Self:
        """Divide `texts`, which have these `offsets` and no special tokens, into sequences of up to `max_tokens`."""
        room = max_tokens - 2
        overlap = room // 4
        stride = room - overlap
        counts = 1 + np.ceil((texts.lengths - room).clip(0) / stride).astype(int)

        # For each window: its text, its first token within that text, and its number of tokens.
        owners = np.repeat(np.arange(len(texts)), counts)
        begins = ranges(np.zeros_like(counts), counts) * stride
        widths = np.minimum(texts.lengths[owners] - begins, room)

        sequences = Sequences(np.full((widths + 2).sum(), sep_id, np.int32), widths + 2)
        sequences.ids[sequences.starts] = cls_id
        slots = ranges(sequences.starts + 1, widths)
        token_of_slot = np.full(len(sequences.ids), SPECIAL)
        token_of_slot[slots] = ranges(texts.starts[owners] + begins, widths)
        sequences.ids[slots] = texts.ids[token_of_slot[slots]]

        # For each token: its position in its text, and the window that answers for it.
        positions = ranges(np.zeros_like(texts.lengths), texts.lengths)
        chosen = ((positions - overlap // 2) // stride).clip(0, np.repeat(counts - 1, texts.lengths))
        chosen += np.repeat(counts.cumsum() - counts, texts.lengths)
        slot_of_token = sequences.starts[chosen] + 1 + positions - begins[chosen]
        return cls(sequences, counts, texts.lengths, offsets, token_of_slot, slot_of_token)

    @cached_property
    def firsts(self) -> np.ndarray:
        """(texts,) the index of each text's first window."""
        return self.counts.cumsum() - self.counts

    @cached_property
    def shares(self) -> np.ndarray:
        """(windows,) for what part of its text's tokens each answers."""
        windows = np.searchsorted(self.sequences.starts, self.slot_of_token, side="right") - 1
        kept = np.bincount(windows, minlength=len(self.sequences))
        sizes = self.sizes.repeat(self.counts)
        return np.where(sizes > 0, kept / sizes.clip(1), 1).astype(np.float32)

    @cached_property
    def offsets_by_text(self) -> list[np.ndarray]:
        """For each text, the (tokens, 2) characters of its tokens."""
        return self.by_text(self.offsets)

    def pooled(self, values: np.ndarray) -> np.ndarray:
        """(windows, outputs) `values` -> (texts, outputs), their mean by the windows' `shares`."""
        return np.add.reduceat(values * self.shares[:, None], self.firsts)

    def by_text(self, values: np.ndarray) -> list[np.ndarray]:
        """(tokens, ...) `values` -> one array for each text."""
        ends = self.sizes.cumsum().tolist()
        return [values[end - size : end] for end, size in zip(ends, self.sizes.tolist(), strict=True)]
