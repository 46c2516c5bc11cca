"""Where sequences begin and end in a packed `(tokens, hidden)` matrix.

The encoder computes no padding: the tokens of all sequences lie end to end, one in each row. (So in this file a
row is one token's vector, and not an example.) Linear layers, norms and dropout work row by row, and never need to know
the borders. Attention does. For it, rows are copied into padded grids, each of which holds sequences of similar length.

Take three sequences `a`, `b` and `c` of 3, 2 and 3 tokens, which fit into one grid:

    row       0  1  2  3  4  5  6  7          grid   a0 a1 a2          mask   1 1 1
    token    a0 a1 a2 b0 b1 c0 c1 c2                 c0 c1 c2                 1 1 1
                                                     b0 b1  .                 1 1 0

The grid's nine slots are numbered line by line. Two arrays of indices lead there and back:

    row_of_slot = [0, 1, 2, 5, 6, 7, 3, 4, 0]    the empty slot reads row 0, and the mask hides it
    slot_of_row = [0, 1, 2, 6, 7, 3, 4, 5]

If only `[CLS]` is wanted of each sequence, the last layer's queries are the rows [0, 3, 5], in a grid of width 1. Its
keys and values are still all eight rows.

All indices are computed here, once per batch and on the host. `devices.send` takes them to the device.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .pooling import Segments
from .sequences import ranges

EMPTY = -1  # a slot that holds no token
MAX_STRETCH = 1.5  # a grid pads no sequence to more than this many times its length
SMALL_GRID_WIDTH = 16  # a grid up to this width is not split by length: another call would cost more than its padding
CPU_GRID_SCORES = 2**17  # sequences * width ** 2; the attention scores of a larger grid do not fit a CPU's cache


@dataclass(frozen=True)
class Grids:
    """The indices that copy packed rows into padded grids, and back."""

    shapes: list[tuple[int, int]]  # (sequences, width) of each grid
    row_of_slot: Tensor  # (slots,) of all grids, one after the other
    slot_of_row: Tensor  # (rows,)

    @classmethod
    def of(cls, grids: Sequence[np.ndarray]) -> Self:
        """From `grids` that hold a row number or `EMPTY` in each slot."""
        row_of_slot = np.concatenate([grid.ravel() for grid in grids])
        empty_slots = (row_of_slot == EMPTY).sum()
        slot_of_row = np.argsort(row_of_slot, kind="stable")[empty_slots:]
        return cls(
            shapes=[(grid.shape[0], grid.shape[1]) for grid in grids],
            row_of_slot=torch.as_tensor(row_of_slot.clip(0)),
            slot_of_row=torch.as_tensor(slot_of_row),
        )

    @classmethod
    def from_lines(cls, grids: Sequence[Tensor], slot_of_row: Tensor) -> Self:
        """From (sequences, width) `grids` with a row's number in every slot, and the way back, `slot_of_row`."""
        shapes = [(grid.shape[0], grid.shape[1]) for grid in grids]
        return cls(shapes, torch.cat([grid.flatten() for grid in grids]), slot_of_row)

    def lines(self) -> list[Tensor]:
        """For each grid, the (sequences, width) row of each slot."""
        return self._by_grid(self.row_of_slot)

    def pad(self, rows: Tensor) -> list[Tensor]:
        """(rows, heads, size) -> one (sequences, heads, width, size) for each grid."""
        return [grid.transpose(1, 2) for grid in self._by_grid(rows.index_select(0, self.row_of_slot))]

    def unpad(self, grids: Sequence[Tensor]) -> Tensor:
        """One (sequences, heads, width, size) for each grid -> (rows, heads * size)."""
        parts = [grid.transpose(1, 2).flatten(2).flatten(0, 1) for grid in grids]
        slots = parts[0] if len(parts) == 1 else torch.cat(parts)
        return slots.index_select(0, self.slot_of_row)

    def _by_grid(self, slots: Tensor) -> list[Tensor]:
        sizes = [sequences * width for sequences, width in self.shapes]
        parts = [slots] if len(sizes) == 1 else slots.split(sizes)
        return [part.unflatten(0, shape) for part, shape in zip(parts, self.shapes, strict=True)]


@dataclass(frozen=True)
class Layout:
    """Which tokens attend to which, in one layer."""

    keys: Grids  # all tokens
    masks: list[Tensor]  # (sequences, 1, 1, width) for each grid; true where a key is a real token
    queries: Grids  # with the same sequences in each grid as the keys
    query_rows: Tensor | None = None  # (queries,) their rows among the tokens; None if all tokens are queries
    attentions: list[Tensor] | None = None  # if this is a list, each layer appends its attention weights
    # In place of `masks`, if keys differ by query: (sequences, heads or 1, query width, width), boolean or added.
    score_masks: list[Tensor] | None = None

    def select_queries(self, hidden: Tensor) -> Tensor:
        """(tokens, hidden) -> (queries, hidden)."""
        return hidden if self.query_rows is None else hidden.index_select(0, self.query_rows)


@dataclass(frozen=True)
class Packing:
    """All that the encoder must know of a batch's borders."""

    layout: Layout  # of every layer but the last
    last_layout: Layout  # whose queries are only the tokens whose output is wanted
    outputs: Segments  # of the last layer's result

    @classmethod
    def by_length(
        cls, lengths: np.ndarray, device: torch.device, first_only: bool | np.ndarray = False, one_grid: bool = False
    ) -> Self:
        """Put sequences of similar length into the same grid.

        Args:
            lengths: The number of tokens in each sequence.
            device: The one that the grids should suit.
            first_only: Whether only the first token's output is wanted; for all sequences, or for each.
            one_grid: Put all sequences into one grid, as an ONNX graph of format 1 needs.
        """
        groups = [np.arange(len(lengths))] if one_grid else _similar_lengths(lengths, device)
        layout = _full_layout([_grid(lengths, group) for group in groups])
        wanted = np.where(first_only, 1, lengths)  # (sequences,) how many outputs
        last_layout = layout
        if (wanted < lengths).any():
            starts = lengths.cumsum() - lengths
            queries = Grids.of([_grid(wanted, group) for group in groups])
            query_rows = torch.as_tensor(ranges(starts, wanted))
            last_layout = replace(layout, queries=queries, query_rows=query_rows)
        return cls(layout, last_layout, Segments.of(wanted))

    @classmethod
    def as_given(cls, mask: np.ndarray, keep_attentions: bool) -> Self:
        """The one grid is the caller's own (batch, length) `mask`. With `keep_attentions`, they line up with it."""
        rows = mask.cumsum().reshape(mask.shape) - 1
        layout = replace(_full_layout([np.where(mask, rows, EMPTY)]), attentions=[] if keep_attentions else None)
        return cls(layout, layout, Segments.of(mask.sum(1)))

    def layouts(self, layers: int) -> list[Layout]:
        """That of each of so many `layers`."""
        return [*[self.layout] * (layers - 1), self.last_layout]

    def changed(self, change: Callable[[Layout], Layout]) -> Self:
        """With a `change` to both layouts."""
        layout = change(self.layout)
        last_layout = layout if self.last_layout.query_rows is None else change(self.last_layout)
        return replace(self, layout=layout, last_layout=last_layout)


def _similar_lengths(lengths: np.ndarray, device: torch.device) -> list[np.ndarray]:
    """The sequences of each grid, so that one long sequence does not widen the grid of all."""
    groups = []
    remaining = np.argsort(-lengths, kind="stable")
    while len(remaining):
        width = int(lengths[remaining[0]])
        count = len(remaining)
        if width > SMALL_GRID_WIDTH:
            count = int((lengths[remaining] * MAX_STRETCH >= width).sum())
        if device.type == "cpu":
            count = min(count, max(CPU_GRID_SCORES // width**2, 1))
        groups.append(remaining[:count])
        remaining = remaining[count:]
    return groups


def _grid(lengths: np.ndarray, members: np.ndarray) -> np.ndarray:
    """(members, longest) the packed rows of these sequences."""
    starts = lengths.cumsum() - lengths
    columns = np.arange(lengths[members].max())
    return np.where(columns < lengths[members, None], starts[members, None] + columns, EMPTY)


def _full_layout(grids: list[np.ndarray]) -> Layout:
    tokens = Grids.of(grids)
    masks = [torch.as_tensor(grid != EMPTY)[:, None, None] for grid in grids]
    return Layout(keys=tokens, masks=masks, queries=tokens)
