"""Where sequences begin and end in a packed `(tokens, hidden)` matrix.

Linear layers, norms and dropout never need to know. Attention does: it copies tokens into a few padded grids of
similar-length sequences. All indices are computed here, once per batch and on the host.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .configuration import MinBertConfig
from .sequences import Sequences, ranges

EMPTY = -1  # a grid slot that holds no token
MAX_STRETCH = 1.5  # a grid pads no sequence to more than this many times its length,
MIN_WIDTH = 16  # unless it is so narrow that another attention call would cost more than the padding
CPU_GRID_SCORES = 2**17  # sequences * width ** 2; the attention weights of a larger grid do not fit a CPU's cache

FirstOnly = bool | np.ndarray  # for all sequences or for each: whether only the first token's output is wanted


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
        slots = rows.index_select(0, self.row_of_slot)
        parts = [slots] if len(self.shapes) == 1 else slots.split([count * width for count, width in self.shapes])
        return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, self.shapes, strict=True)]

    def collect(self, grids: Sequence[Tensor]) -> Tensor:
        """One (sequences, heads, width, size) per grid -> (rows, heads * size)."""
        slots = [grid.transpose(1, 2).flatten(2).flatten(0, 1) for grid in grids]
        return (slots[0] if len(slots) == 1 else torch.cat(slots)).index_select(0, self.slot_of_row)


@dataclass(frozen=True)
class Outputs:
    """The rows that the last layer computes: of each sequence all tokens, or the first alone."""

    rows: Tensor | None  # (outputs,) their places among the tokens; None if they are all
    grids: Grids  # with the sequences in the same grids as the tokens
    owners: Tensor  # (outputs,) the sequence of each
    counts: Tensor  # (sequences,) how many outputs each has

    def firsts(self, hidden: Tensor) -> Tensor:
        """(outputs, hidden) -> (sequences, hidden)."""
        return hidden.index_select(0, self.counts.cumsum(0) - self.counts)

    def mean(self, hidden: Tensor) -> Tensor:
        """(outputs, hidden) -> (sequences, hidden), summed in float32."""
        sums = hidden.new_zeros(len(self.counts), hidden.shape[1], dtype=torch.float32)
        return (sums.index_add(0, self.owners, hidden.float()) / self.counts[:, None]).to(hidden.dtype)


@dataclass(frozen=True)
class Packing:
    tokens: Grids
    masks: list[Tensor]  # (sequences, 1, 1, width) per grid; true for real tokens
    outputs: Outputs

    @classmethod
    def by_length(
        cls, lengths: np.ndarray, device: torch.device, first_only: FirstOnly = False, one_grid: bool = False
    ) -> "Packing":
        groups = [np.arange(len(lengths))] if one_grid else similar_lengths(lengths, device)
        counts = np.where(first_only, 1, lengths)
        grids, output_grids = ([grid_of(sizes, group) for group in groups] for sizes in (lengths, counts))
        return cls._of(lengths, grids, counts, output_grids, device)

    @classmethod
    def as_padded(cls, mask: np.ndarray, device: torch.device) -> "Packing":
        """One grid in the caller's own layout, for attention weights that line up with the input."""
        lengths, grids = mask.sum(1), [np.where(mask, mask.cumsum().reshape(mask.shape) - 1, EMPTY)]
        return cls._of(lengths, grids, lengths, grids, device)

    @classmethod
    def _of(
        cls,
        lengths: np.ndarray,
        grids: list[np.ndarray],
        counts: np.ndarray,
        output_grids: list[np.ndarray],
        device: torch.device,
    ) -> "Packing":
        to_device = partial(torch.as_tensor, device=device)
        tokens, wants_all = Grids.of(grids, device), (counts == lengths).all()
        outputs = Outputs(
            rows=None if wants_all else to_device(ranges(lengths.cumsum() - lengths, counts)),
            grids=tokens if wants_all else Grids.of(output_grids, device),
            owners=to_device(np.repeat(np.arange(len(counts)), counts)),
            counts=to_device(counts),
        )
        return cls(tokens, [to_device(grid != EMPTY)[:, None, None] for grid in grids], outputs)


@dataclass(frozen=True)
class PackedInput:
    """What the encoder reads: real tokens only."""

    tokens: Tensor  # (tokens,) ids, or (tokens, hidden) word vectors
    types: Tensor  # (tokens,)
    positions: Tensor  # (tokens,)
    packing: Packing

    @classmethod
    def of(
        cls,
        texts: Sequences,
        config: MinBertConfig,
        device: torch.device,
        first_only: FirstOnly = False,
        one_grid: bool = False,
    ) -> "PackedInput":
        has_types = config.second_text_type and config.sep_token_id is not None
        to_device = partial(torch.as_tensor, dtype=torch.long, device=device)
        return cls(
            tokens=to_device(texts.ids),
            types=to_device(texts.segments(config.separator) if has_types else np.zeros_like(texts.ids)),
            positions=to_device(ranges(np.full_like(texts.lengths, config.first_position), texts.lengths)),
            packing=Packing.by_length(texts.lengths, device, first_only, one_grid),
        )


def similar_lengths(lengths: np.ndarray, device: torch.device) -> list[np.ndarray]:
    """Groups of sequences, so that one long sequence does not widen the grid of all."""
    remaining, groups = np.argsort(-lengths, kind="stable"), []
    while len(remaining):
        width = int(lengths[remaining[0]])
        count = len(remaining) if width <= MIN_WIDTH else int((lengths[remaining] * MAX_STRETCH >= width).sum())
        if device.type == "cpu":
            count = min(count, max(CPU_GRID_SCORES // width**2, 1))
        groups.append(remaining[:count])
        remaining = remaining[count:]
    return groups


def grid_of(lengths: np.ndarray, members: np.ndarray) -> np.ndarray:
    """(members, longest) the packed rows of these sequences."""
    starts, columns = lengths.cumsum() - lengths, np.arange(lengths[members].max())
    return np.where(columns < lengths[members, None], starts[members, None] + columns, EMPTY)


def unpack(rows: Tensor, mask: Tensor) -> Tensor:
    """(tokens, hidden) -> (batch, length, hidden), with zeros at padding."""
    return rows.new_zeros(*mask.shape, rows.shape[1]).masked_scatter(mask[..., None], rows)
