"""From pooled vectors to a task's logits."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration import MinBertConfig
from .kinds import COSINE_SHARPNESS
from .tasks import Task

PAIR_FEATURES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "first": lambda first, second: first,
    "second": lambda first, second: second,
    "difference": lambda first, second: (first - second).abs(),
    "product": lambda first, second: first * second,
    "cosine": lambda first, second: F.cosine_similarity(first, second)[:, None],
}


class Head(nn.Module):
    """The `dense`, `linear` and `mlp` heads."""

    def __init__(self, config: MinBertConfig, task: Task) -> None:
        super().__init__()
        self.task = task
        self.dropout = nn.Dropout(config.hidden_dropout_prob if task.dropout is None else task.dropout)
        width = config.hidden_size
        if task.siamese:
            width = sum(1 if feature == "cosine" else config.hidden_size for feature in task.features)
        # A dense head's score is one tanh unit. That bounds it, in a form that a stock classifier can hold.
        self.ends_in_tanh = task.head == "dense" and task.output.is_bounded
        self.dense = None
        if task.head in ("dense", "mlp") and not self.ends_in_tanh:
            self.dense = nn.Linear(width, config.hidden_size)
            width = config.hidden_size
        self.activation = nn.Tanh() if task.head == "dense" else nn.ReLU()
        self.output = nn.Linear(width, task.output.size)

    def forward(self, pooled: Tensor) -> Tensor:
        """(rows, hidden) -> (rows, outputs). A siamese task has (2 * rows, hidden), with each pair's texts adjacent."""
        if self.task.siamese:
            features = [PAIR_FEATURES[name](pooled[0::2], pooled[1::2]) for name in self.task.features]
            pooled = torch.cat(features, dim=1)
        if self.dense is not None:
            pooled = self.activation(self.dense(pooled))
        values = self.output(self.dropout(pooled)).float()
        if self.ends_in_tanh:
            values = values.tanh()
        return self.task.output.from_linear(values, self.training)

    def favour_second_class(self, margin: float) -> None:
        """Raise the second class's logit by `margin` against the first's."""
        self.output.bias.data[1] += margin


class CosineHead(nn.Module):
    """The cosine of a pair's two vectors, with a learnt correction of scale and offset."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.correction = nn.Parameter(torch.zeros(2))

    def forward(self, pooled: Tensor) -> Tensor:
        """(2 * rows, hidden), with each pair's texts adjacent -> (rows, outputs)."""
        cosines = PAIR_FEATURES["cosine"](pooled[0::2].float(), pooled[1::2].float())
        cosines = cosines * (1 + self.correction[0]) + self.correction[1]
        return self.task.output.from_cosine(cosines, self.training)

    def favour_second_class(self, margin: float) -> None:
        """Raise the second class's logit by `margin` against the first's."""
        self.correction.data[1] += margin / COSINE_SHARPNESS


def build_head(config: MinBertConfig, task: Task) -> Head | CosineHead:
    """The module for the task's `head`."""
    return CosineHead(task) if task.head == "cosine" else Head(config, task)
