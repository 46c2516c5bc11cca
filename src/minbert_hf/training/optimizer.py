"""Fused AdamW, with a learning rate and a schedule for each depth of the encoder."""

import math
from collections import defaultdict
from typing import NamedTuple

import torch
from torch import nn

from minbert_hf.model.configuration import MinBertConfig
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import Optimizer

# The usual learning rates for BERT encoders of width 384, 768 and 1024 fall with about the square of the width.
BASE_WIDTH = 768
BASE_LR = 4e-5
BASE_LR_BY_FAMILY = {"distilbert": 1e-4, "mpnet": 1e-4, "modernbert": 1e-4}  # docs/backbones.md has the runs
SHORT_RUN_LR = 1e-4
HIGHEST_LR = 1e-3
HEAD_LR_FACTOR = 3


class Schedule(NamedTuple):
    """How some parameters are trained: up to `peak_lr` and down again within `steps`, after which they are frozen."""

    peak_lr: float
    steps: int


def build_optimizer(
    network: nn.Module, model: MinBertForMultitask, recipe: Recipe, steps: int, encoder_is_frozen: bool
) -> torch.optim.AdamW:
    """The optimiser for a run.

    Args:
        network: All that has weights.
        model: The part of it that is saved.
        recipe: Gives the learning rates and the gradual freezing.
        steps: How many the run has.
        encoder_is_frozen: Heads alone get a higher learning rate.
    """
    lr, head_lr = _peak_learning_rates(recipe.optimizer, model.config, encoder_is_frozen)
    schedules = _encoder_schedules(model, recipe, lr, steps)
    schedules |= dict.fromkeys(model.heads.parameters(), Schedule(head_lr, steps))
    groups = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            schedule = schedules.get(parameter, Schedule(lr, steps))  # the rest: all above the layers but the heads
            weight_decay = recipe.optimizer.weight_decay if parameter.ndim > 1 else 0.0  # none on biases and norms
            groups[schedule, weight_decay].append((name, parameter))
    return torch.optim.AdamW(
        [
            {"params": parameters, "peak_lr": schedule.peak_lr, "steps": schedule.steps, "weight_decay": weight_decay}
            for (schedule, weight_decay), parameters in groups.items()
        ],
        fused=True,
    )


def follow_schedule(optimizer: torch.optim.Optimizer, step: int, spec: Optimizer) -> None:
    """Set the learning rates for a `step`, and freeze the groups whose schedule is over. No state needs restoring."""
    for group in optimizer.param_groups:
        if step < group["steps"]:
            group["lr"] = group["peak_lr"] * lr_factor(step, group["steps"], spec)
        else:
            for parameter in group["params"]:
                parameter.requires_grad_(False)


def lr_factor(step: int, steps: int, spec: Optimizer) -> float:
    """The share of the peak learning rate at `step` of `steps`, counted from 0, under the schedule in `spec`."""
    warmup = round(spec.warmup * steps)
    if step < warmup:
        return (step + 1) / warmup
    progress = (step - warmup) / (steps - warmup)
    if spec.schedule == "linear":
        return 1 - progress
    if spec.schedule == "cosine":
        return (1 + math.cos(math.pi * progress)) / 2
    return 1.0


def default_lr(config: MinBertConfig, is_short_run: bool = False) -> float:
    """The top layer's peak learning rate for a model with this `config`, which is higher if it `is_short_run`."""
    scale = (BASE_WIDTH / config.hidden_size) ** 2
    usual = min(BASE_LR_BY_FAMILY.get(config.encoder_type, BASE_LR) * scale, HIGHEST_LR)
    return max(usual, SHORT_RUN_LR * min(scale, 1)) if is_short_run else usual


def _peak_learning_rates(spec: Optimizer, config: MinBertConfig, encoder_is_frozen: bool) -> tuple[float, float]:
    """Of the top layer, and of the heads."""
    if encoder_is_frozen:
        lr = spec.lr or HIGHEST_LR
        return lr, spec.head_lr or lr
    lr = spec.lr or default_lr(config)
    return lr, spec.head_lr or HEAD_LR_FACTOR * lr


def _encoder_schedules(
    model: MinBertForMultitask, recipe: Recipe, lr: float, steps: int
) -> dict[nn.Parameter, Schedule]:
    """Each part's learning rate is `layer_decay` times that of the part above it.

    Under gradual freezing the run has stages of equal length, and each but the last ends by freezing one more layer.
    The embeddings freeze with the lowest layer.
    """
    parts = model.bert.parts_by_depth()
    layers = len(parts) - 1
    stages = int(recipe.gradual_freeze * layers) + 1
    schedules: dict[nn.Parameter, Schedule] = {}
    for depth, part in enumerate(parts):  # 0 is the embeddings
        stages_trained = min(max(depth, 1), stages)
        schedule = Schedule(
            peak_lr=lr * recipe.optimizer.layer_decay ** (layers - depth),
            steps=math.ceil(steps * stages_trained / stages),
        )
        schedules |= dict.fromkeys(part.parameters(), schedule)
    return schedules
