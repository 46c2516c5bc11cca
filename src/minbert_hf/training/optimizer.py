"""Fused AdamW with a rate for each depth, and the schedule."""

import math
import re
from collections import defaultdict

import torch
from torch import nn

from minbert_hf.model.configuration import MinBertConfig
from minbert_hf.recipes.sections import Optimizer

# The usual rates for BERT encoders of width 384, 768 and 1024 fall with about the square of the width.
BASE_WIDTH, BASE_RATE, HIGHEST_RATE = 768, 4e-5, 1e-3
HEAD_RATE_FACTOR = 3


def build_optimizer(network: nn.Module, config: MinBertConfig, spec: Optimizer, frozen: bool) -> torch.optim.AdamW:
    usual = HIGHEST_RATE if frozen else min(BASE_RATE * (BASE_WIDTH / config.hidden_size) ** 2, HIGHEST_RATE)
    rate = spec.lr or usual
    head_rate = spec.head_lr or (rate if frozen else HEAD_RATE_FACTOR * rate)

    def rate_of(name: str) -> float:
        if layer := re.match(r"model\.bert\.encoder\.layer\.(\d+)\.", name):
            return rate * spec.layer_decay ** (config.num_hidden_layers - 1 - int(layer[1]))
        if name.startswith("model.bert.embeddings."):
            return rate * spec.layer_decay**config.num_hidden_layers
        return head_rate if name.startswith("model.heads.") else rate

    groups = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:  # biases and norms do not decay
            groups[rate_of(name), spec.weight_decay if parameter.ndim > 1 else 0.0].append((name, parameter))
    return torch.optim.AdamW(
        [{"params": named, "peak_lr": lr, "weight_decay": decay} for (lr, decay), named in groups.items()], fused=True
    )


def rate_factor(step: int, steps: int, spec: Optimizer) -> float:
    """The share of the peak rate at `step`, counted from 0. A function of the step alone has no state to restore."""
    warmup = round(spec.warmup * steps)
    if step < warmup:
        return (step + 1) / warmup
    progress = (step - warmup) / (steps - warmup)
    return {"linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2, "constant": 1.0}[spec.schedule]
