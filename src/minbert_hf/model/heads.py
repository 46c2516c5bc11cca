"""From pooled vectors to a task's logits or score, and the loss on those."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration import MinBertConfig
from .tasks import Task

# A two-class cosine head starts at this threshold, and its logits are this many times the distance from it.
COSINE_THRESHOLD = 0.75
COSINE_SHARPNESS = 10.0
# Errors count in fifths of a task's range: that is plain MSE on 0-5, and weighs like cross-entropy on any other scale.
RANGE_UNITS = 5

PAIR_FEATURES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "first": lambda first, _: first,
    "second": lambda _, second: second,
    "difference": lambda first, second: (first - second).abs(),
    "product": lambda first, second: first * second,
    "cosine": lambda first, second: F.cosine_similarity(first, second)[:, None],
}


class Head(nn.Module):
    """`dense`, `linear` and `mlp` heads. Each computes scores from -1 to 1, which `forward` maps to the range."""

    def __init__(self, config: MinBertConfig, task: Task) -> None:
        super().__init__()
        self.task = task
        self.dropout = nn.Dropout(config.hidden_dropout_prob if task.dropout is None else task.dropout)
        size = config.hidden_size
        if task.siamese:
            size = sum(1 if feature == "cosine" else config.hidden_size for feature in task.features)
        # A dense head's score is one tanh unit. That bounds it, in a form that a stock classifier can hold.
        self.bounded = task.head == "dense" and task.range is not None
        has_hidden_layer = task.head in ("dense", "mlp") and not self.bounded
        self.dense = nn.Linear(size, config.hidden_size) if has_hidden_layer else None
        self.activation = nn.Tanh() if task.head == "dense" else nn.ReLU()
        self.output = nn.Linear(config.hidden_size if has_hidden_layer else size, task.outputs)

    def forward(self, pooled: Tensor) -> Tensor:
        """(rows, hidden), or (rows * 2, hidden) with the texts of each pair adjacent -> (rows, outputs)."""
        if self.task.siamese:
            pooled = torch.cat([PAIR_FEATURES[name](pooled[0::2], pooled[1::2]) for name in self.task.features], 1)
        if self.dense is not None:
            pooled = self.activation(self.dense(pooled))
        logits = self.output(self.dropout(pooled)).float()
        return to_range(self.task, logits.tanh() if self.bounded else logits, clip=not self.training)

    def favour_second_class(self, margin: float) -> None:
        self.output.bias.data[1] += margin


class CosineHead(nn.Module):
    """The cosine of a pair's two vectors, with a learnt correction of scale and offset."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.correction = nn.Parameter(torch.zeros(2))

    def forward(self, pooled: Tensor) -> Tensor:
        cosine = PAIR_FEATURES["cosine"](pooled[0::2].float(), pooled[1::2].float())
        cosine = cosine * (1 + self.correction[0]) + self.correction[1]
        if self.task.labels:
            margin = COSINE_SHARPNESS * (cosine - COSINE_THRESHOLD)
            return torch.cat([-margin, margin], dim=1) / 2
        return to_range(self.task, 2 * cosine - 1, clip=not self.training)

    def favour_second_class(self, margin: float) -> None:
        self.correction.data[1] += margin / COSINE_SHARPNESS


def to_range(task: Task, values: Tensor, clip: bool) -> Tensor:
    """Map -1..1 to a regression task's range. Class logits pass unchanged."""
    if task.range is None:
        return values
    low, high = task.range
    scores = low + (values + 1) * (high - low) / 2
    return scores.clamp(low, high) if clip else scores


def task_loss(task: Task, logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
    if task.range is None:
        return F.cross_entropy(logits, labels.long().view(-1), reduction=reduction)
    unit = (task.range[1] - task.range[0]) / RANGE_UNITS
    return F.mse_loss(logits.view(-1), labels.float().view(-1), reduction=reduction) / unit**2
