"""Dropout whose mask is cheap on a CPU, where drawing one random number per value costs as much as a linear layer."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Each 64-bit draw decides four values by 16 bits each, so the rate is rounded to a multiple of 1 / LEVELS.
LEVELS = 2**16


def dropout(values: Tensor, rate: float) -> Tensor:
    """Zero a share `rate` of the `values`, and scale the others up to keep the mean."""
    if not rate:
        return values
    dropped_levels = round(rate * LEVELS)
    if not values.is_cpu or dropped_levels in (0, LEVELS) or torch.compiler.is_compiling():
        return F.dropout(values, rate)
    draws = torch.empty(math.ceil(values.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
    levels = draws.view(torch.int16)[: values.numel()].view(values.shape)  # from -LEVELS / 2
    keep = levels >= dropped_levels - LEVELS // 2
    # A one-byte mask is all that the backward pass keeps.
    return (values * keep.view(torch.uint8)).mul_(LEVELS / (LEVELS - dropped_levels))


class Dropout(nn.Dropout):
    """`nn.Dropout`, by the function above."""

    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p) if self.training else values
