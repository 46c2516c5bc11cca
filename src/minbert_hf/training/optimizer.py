"""Fused AdamW with a rate and a schedule for each depth."""

import math
import re
from collections import defaultdict

import torch
from torch import nn

from minbert_hf.model.configuration import MinBertConfig
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import Optimizer

# The usual rates for BERT encoders of width 384, 768 and 1024 fall with about the square of the width.
BASE_WIDTH, BASE_RATE, HIGHEST_RATE = 768, 4e-5, 1e-3
HEAD_RATE_FACTOR = 3


def build_optimizer(
    network: nn.Module, config: MinBertConfig, recipe: Recipe, steps: int, frozen: bool
) -> torch.optim.AdamW:
    spec, layers = recipe.optimizer, config.num_hidden_layers
    usual = HIGHEST_RATE if frozen else min(BASE_RATE * (BASE_WIDTH / config.hidden_size) ** 2, HIGHEST_RATE)
    rate = spec.lr or usual
    head_rate = spec.head_lr or (rate if frozen else HEAD_RATE_FACTOR * rate)
    stages = int(recipe.gradual_freeze * layers) + 1  # each but the last ends by freezing a layer

    def rate_and_steps(name: str) -> tuple[float, int]:
        if layer := re.match(r"model\.bert\.encoder\.layer\.(\d+)\.", name):
            depth = int(layer[1])
        elif name.startswith("model.bert.embeddings."):
            depth = -1
        else:
            return head_rate if name.startswith("model.heads.") else rate, steps
        stages_trained = min(max(depth + 1, 1), stages)
        return rate * spec.layer_decay ** (layers - 1 - depth), -(-steps * stages_trained // stages)

    groups = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:  # biases and norms do not decay
            groups[*rate_and_steps(name), spec.weight_decay if parameter.ndim > 1 else 0.0].append((name, parameter))
    keys = ("peak_lr", "steps", "weight_decay")
    return torch.optim.AdamW(
        [dict(zip(keys, values, strict=True), params=named) for values, named in groups.items()], fused=True
    )


def follow_schedule(optimizer: torch.optim.Optimizer, step: int, spec: Optimizer) -> None:
    """Set each group's rate, and freeze those whose schedule is over. This has no state to restore."""
    for group in optimizer.param_groups:
        if step < group["steps"]:
            group["lr"] = group["peak_lr"] * rate_factor(step, group["steps"], spec)
        else:
            for parameter in group["params"]:
                parameter.requires_grad_(False)


def rate_factor(step: int, steps: int, spec: Optimizer) -> float:
    """The share of the peak rate at `step`, counted from 0."""
    warmup = round(spec.warmup * steps)
    if step < warmup:
        return (step + 1) / warmup
    progress = (step - warmup) / (steps - warmup)
    return {"linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2, "constant": 1.0}[spec.schedule]
