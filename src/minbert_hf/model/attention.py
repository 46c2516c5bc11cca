"""Attention on packed tokens. It uses the grids and masks of `packing.py`, and chooses the kernel for each device."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from .dropout import dropout
from .packing import Grids, Layout

# cuDNN is left out: it makes a new plan for each shape, and most batches have shapes of their own.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH, SDPBackend.OVERRIDEABLE]
WIDEST_WHOLE_GRID = 1024  # where no fused kernel applies
QUERIES_AT_ONCE = 256  # of a wider one


def attend(query: Tensor, key: Tensor, value: Tensor, layout: Layout, dropout_rate: float = 0.0) -> Tensor:
    """Let each query attend to the tokens of its own sequence.

    Args:
        query: (queries, heads, size)
        key: (tokens, heads, size)
        value: (tokens, heads, size)
        layout: Which rows form a sequence.
        dropout_rate: On the attention weights.

    Returns:
        (queries, heads * size)
    """
    queries = _padded(query, layout.queries)
    keys = _padded(key, layout.keys)
    values = _padded(value, layout.keys)
    # Fused kernels hide the weights, and only those for CUDA have dropout.
    can_fuse = layout.attentions is None and (query.is_cuda or not dropout_rate)
    masks = layout.score_masks or layout.masks
    contexts = []
    with torch.autocast("cpu", enabled=False), sdpa_kernel(KERNELS):
        for grid, mask in zip(zip(queries, keys, values, strict=True), masks, strict=True):
            if mask.is_floating_point():
                mask = mask.to(queries[0].dtype)
            if can_fuse:
                contexts.append(F.scaled_dot_product_attention(*grid, mask, dropout_rate))
            else:
                contexts.append(_attend_in_steps(grid, mask, dropout_rate, layout))
    return layout.queries.unpad([context.to(value.dtype) for context in contexts])


def _padded(rows: Tensor, grids: Grids) -> list[Tensor]:
    parts = grids.pad(rows)
    # A CPU's half-precision kernels are up to three times slower than float32 on such small products.
    if rows.is_cpu and rows.dtype.itemsize < 4:
        return [part.float() for part in parts]
    return parts


def _attend_in_steps(grid: Sequence[Tensor], mask: Tensor, dropout_rate: float, layout: Layout) -> Tensor:
    """The textbook's formula, on the queries, keys and values of one `grid`: (sequences, heads, width, size)."""
    query, key, value = grid
    if layout.attentions is not None:
        weights = _weights(query, key, mask, dropout_rate)
        layout.attentions.append(weights * layout.masks[0].mT)
        return weights @ value

    def context(some_queries: Tensor) -> Tensor:
        return _weights(some_queries, key, mask, dropout_rate) @ value

    if key.shape[2] <= WIDEST_WHOLE_GRID or layout.score_masks:
        return context(query)
    # The backward pass computes each part's weights again, so that no layer holds a long text's whole matrix.
    parts = query.split(QUERIES_AT_ONCE, dim=2)
    return torch.cat([checkpoint(context, part, use_reentrant=False) for part in parts], dim=2)


def _weights(query: Tensor, key: Tensor, mask: Tensor, dropout_rate: float) -> Tensor:
    """(sequences, heads, query width, key width)"""
    scores = (query @ key.mT).mul_(query.shape[-1] ** -0.5)
    scores.add_(mask if mask.is_floating_point() else torch.where(mask, 0.0, -torch.inf))
    return dropout(scores.softmax(-1), dropout_rate)
