"""Attention on packed tokens. Only this file knows of grids, masks, kernels and devices."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from .dropout import dropout
from .packing import Grids, Layout

# cuDNN is left out: it makes a new plan for each shape, and most batches have shapes of their own.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH, SDPBackend.OVERRIDEABLE]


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
    can_fuse = layout.weights is None and (query.is_cuda or not dropout_rate)
    contexts = []
    with torch.autocast("cpu", enabled=False), sdpa_kernel(KERNELS):
        for grid in zip(queries, keys, values, layout.masks, strict=True):
            if can_fuse:
                contexts.append(F.scaled_dot_product_attention(*grid, dropout_rate))
            else:
                contexts.append(_attend_in_steps(*grid, dropout_rate, layout.weights))
    return layout.queries.unpad([context.to(value.dtype) for context in contexts])


def _padded(rows: Tensor, grids: Grids) -> list[Tensor]:
    parts = grids.pad(rows)
    # A CPU's half-precision kernels are up to three times slower than float32 on such small products.
    if rows.is_cpu and rows.dtype.itemsize < 4:
        return [part.float() for part in parts]
    return parts


def _attend_in_steps(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, dropout_rate: float, kept_weights: list[Tensor] | None
) -> Tensor:
    """The textbook's formula, on one grid of (sequences, heads, width, size)."""
    scores = (query @ key.mT).mul_(query.shape[-1] ** -0.5)  # (sequences, heads, width, width)
    scores.add_(torch.where(mask, 0.0, -torch.inf))
    weights = dropout(scores.softmax(-1), dropout_rate)
    if kept_weights is not None:
        kept_weights.append(weights * mask.mT)
    return weights @ value
