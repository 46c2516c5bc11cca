"""Where sequences begin and end in a packed `(tokens, hidden)` matrix.

Linear layers, norms and dropout never need to know. Attention does: it copies tokens into a few padded grids of
similar-length sequences. All indices are computed here, once per batch and on the host.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .sequences import ranges

EMPTY = -1  # a grid slot that holds no token
MAX_STRETCH = 1.5  # a grid pads no sequence to more than this many times its length,
MIN_WIDTH = 16  # unless it is so narrow that another attention call would cost more than the padding


@dataclass(frozen=True)
class Grids:
    """A way between packed rows and padded grids, and back."""

    shapes: list[tuple[int, int]]  # (sequences, width) of each grid
    row_of_slot: Tensor  # (slots,) empty slots repeat row 0, and are masked or dropped
    slot_of_row: Tensor  # (rows,)

    @classmethod
    def of(cls, grids: Sequence[np.ndarray], device: torch.device) -> "Grids":
        rows = np.concatenate([grid.ravel() for grid in grids])
        slots = np.argsort(rows, kind="stable")[(rows == EMPTY).sum() :]
        shapes = [(grid.shape[0], grid.shape[1]) for grid in grids]
        return cls(shapes, torch.as_tensor(rows.clip(0), device=device), torch.as_tensor(slots, device=device))

    def spread(self, rows: Tensor) -> list[Tensor]:
        """(rows, heads, size) -> one (sequences, heads, width, size) per grid."""
        parts = rows.index_select(0, self.row_of_slot).split([count * width for count, width in self.shapes])
        return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, self.shapes, strict=True)]

    def collect(self, grids: Sequence[Tensor]) -> Tensor:
        """One (sequences, heads, width, size) per grid -> (rows, heads * size)."""
        slots = [grid.transpose(1, 2).flatten(2).flatten(0, 1) for grid in grids]
        return (slots[0] if len(slots) == 1 else torch.cat(slots)).index_select(0, self.slot_of_row)


@dataclass(frozen=True)
class Packing:
    lengths: Tensor  # (sequences,)
    starts: Tensor  # (sequences,) the row of each first token
    owners: Tensor  # (tokens,) the sequence of each row
    tokens: Grids  # all tokens
    firsts: Grids  # only first tokens, with the sequences in the same grids
    masks: list[Tensor]  # (sequences, 1, 1, width) per grid; true for real tokens

    @classmethod
    def by_length(cls, lengths: np.ndarray, device: torch.device) -> "Packing":
        """Group sequences of similar length, so that one long sequence does not widen the grid of all."""
        starts = lengths.cumsum() - lengths
        remaining, grids = np.argsort(-lengths, kind="stable"), []
        while len(remaining):
            width = lengths[remaining[0]]
            fits = (lengths[remaining] * MAX_STRETCH >= width) | (width <= MIN_WIDTH)
            members, remaining = remaining[fits], remaining[~fits]
            columns = np.arange(width)
            grids.append(np.where(columns < lengths[members, None], starts[members, None] + columns, EMPTY))
        return cls._of(lengths, grids, device)

    @classmethod
    def as_padded(cls, mask: np.ndarray, device: torch.device) -> "Packing":
        """One grid in the caller's own layout, for attention weights that line up with the input."""
        return cls._of(mask.sum(1), [np.where(mask, mask.cumsum().reshape(mask.shape) - 1, EMPTY)], device)

    @classmethod
    def _of(cls, lengths: np.ndarray, grids: list[np.ndarray], device: torch.device) -> "Packing":
        owners = np.repeat(np.arange(len(lengths)), lengths)
        return cls(
            lengths=torch.as_tensor(lengths, device=device),
            starts=torch.as_tensor(lengths.cumsum() - lengths, device=device),
            owners=torch.as_tensor(owners, device=device),
            tokens=Grids.of(grids, device),
            firsts=Grids.of([owners[grid.max(1, keepdims=True)] for grid in grids], device),
            masks=[torch.as_tensor(grid != EMPTY, device=device)[:, None, None] for grid in grids],
        )

    def mean(self, hidden: Tensor) -> Tensor:
        """(tokens, hidden) -> (sequences, hidden), summed in float32."""
        sums = hidden.new_zeros(len(self.lengths), hidden.shape[1], dtype=torch.float32)
        return (sums.index_add(0, self.owners, hidden.float()) / self.lengths[:, None]).to(hidden.dtype)


@dataclass(frozen=True)
class PackedInput:
    """What the encoder reads: real tokens only."""

    tokens: Tensor  # (tokens,) ids, or (tokens, hidden) word vectors
    types: Tensor  # (tokens,)
    positions: Tensor  # (tokens,)
    packing: Packing


def positions_within(lengths: np.ndarray, first: int) -> np.ndarray:
    return ranges(np.full_like(lengths, first), lengths)


def unpack(rows: Tensor, mask: Tensor) -> Tensor:
    """(tokens, hidden) -> (batch, length, hidden), with zeros at padding."""
    return rows.new_zeros(*mask.shape, rows.shape[1]).masked_scatter(mask[..., None], rows)
