"""Dropout whose mask is cheap on a CPU, where drawing one random number per value costs as much as a linear layer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEVELS = 2**16  # each 64-bit draw decides four values, so the rate is rounded to a multiple of 1 / LEVELS


def dropout(values: Tensor, rate: float) -> Tensor:
    dropped = round(rate * LEVELS)
    if not values.is_cpu or dropped in (0, LEVELS) or torch.compiler.is_compiling():
        return F.dropout(values, rate) if rate else values
    draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    keep = draws.view(torch.int16)[: values.numel()].view(values.shape) >= dropped - LEVELS // 2
    # A one-byte mask is all that the backward pass keeps.
    return (values * keep.view(torch.uint8)).mul_(LEVELS / (LEVELS - dropped))


class Dropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p) if self.training else values
