"""Attention on packed tokens. It uses the grids and masks of `packing.py`, and chooses the kernel for each device."""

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
    can_fuse = layout.attentions is None and (query.is_cuda or not dropout_rate)
    contexts = []
    with torch.autocast("cpu", enabled=False), sdpa_kernel(KERNELS):
        for grid in zip(queries, keys, values, layout.masks, strict=True):
            if can_fuse:
                contexts.append(F.scaled_dot_product_attention(*grid, dropout_rate))
            else:
                contexts.append(_attend_in_steps(*grid, dropout_rate, layout.attentions))
    return layout.queries.unpad([context.to(value.dtype) for context in contexts])


def _padded(rows: Tensor, grids: Grids) -> list[Tensor]:
    parts = grids.pad(rows)
    # A CPU's half-precision kernels are up to three times slower than float32 on such small products.
    if rows.is_cpu and rows.dtype.itemsize < 4:
        return [part.float() for part in parts]
    return parts


def _attend_in_steps(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, dropout_rate: float, attentions: list[Tensor] | None
) -> Tensor:
    """The textbook's formula, on one grid of (sequences, heads, width, size)."""
    scores = (query @ key.mT).mul_(query.shape[-1] ** -0.5)  # (sequences, heads, query width, key width)
    scores.add_(torch.where(mask, 0.0, -torch.inf))
    weights = dropout(scores.softmax(-1), dropout_rate)
    if attentions is not None:
        attentions.append(weights * mask.mT)
    return weights @ value
