"""From pooled vectors to a task's logits."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration import MinBertConfig
from .kinds import COSINE_SHARPNESS, COSINE_THRESHOLD
from .modernbert import new_norm
from .tasks import Task

UNIT_SCALE = 10.0  # the length of the vector that a `normalized` head reads
ACTIVATIONS: dict[str, type[nn.Module]] = {"tanh": nn.Tanh, "relu": nn.ReLU, "gelu": nn.GELU}

PAIR_FEATURES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "first": lambda first, second: first,
    "second": lambda first, second: second,
    "difference": lambda first, second: (first - second).abs(),
    "product": lambda first, second: first * second,
    "cosine": lambda first, second: F.cosine_similarity(first, second)[:, None],
}


class Head(nn.Module):
    """The `dense`, `linear`, `normalized` and `mlp` heads."""

    def __init__(self, config: MinBertConfig, task: Task) -> None:
        super().__init__()
        self.task = task
        self.dropout = nn.Dropout(config.hidden_dropout_prob if task.dropout is None else task.dropout)
        width = config.hidden_size
        if task.siamese:
            width = sum(1 if feature == "cosine" else config.hidden_size for feature in task.features)
        # A `dense` head is the stock classifier of the backbone's family, and so is a span task's `linear` one.
        stock = config.family.classifier
        is_stock = task.head == "dense" or (task.reads_tokens and task.head == "linear" and stock.dense_before_tags)
        # A score is one unit, with tanh or clipped. That bounds it, in a form that a stock classifier can hold.
        is_one_unit = task.head in ("dense", "normalized") and task.output.is_bounded
        self.ends_in_tanh = is_one_unit and (stock.activation == "tanh" or not is_stock)
        self.dense = None
        self.norm: nn.Module = nn.Identity()
        if (is_stock or task.head == "mlp") and not is_one_unit:
            self.dense = nn.Linear(width, config.hidden_size)
            width = config.hidden_size
            if is_stock and stock.norm:
                self.norm = new_norm(config)
        self.activation = ACTIVATIONS[stock.activation if is_stock else "relu"]()
        self.output = nn.Linear(width, task.output.size)

    def forward(self, pooled: Tensor) -> Tensor:
        """(rows, hidden) -> (rows, outputs). A siamese task has (2 * rows, hidden), with each pair's texts adjacent."""
        values = self.output(self.dropout(self.features(pooled))).float()
        if self.ends_in_tanh:
            values = values.tanh()
        return self.task.output.from_linear(values, self.training)

    def features(self, pooled: Tensor) -> Tensor:
        """What the last layer reads of the `pooled` vectors."""
        if self.task.head == "normalized":
            pooled = F.normalize(pooled, dim=1)
        if self.task.siamese:
            features = [PAIR_FEATURES[name](pooled[0::2], pooled[1::2]) for name in self.task.features]
            pooled = torch.cat(features, dim=1)
        if self.task.head == "normalized":
            return UNIT_SCALE * pooled
        return pooled if self.dense is None else self.norm(self.activation(self.dense(pooled)))

    def scale_logits(self, factor: float) -> None:
        """Multiply the logits of a task with classes by `factor`."""
        self.output.weight.data *= factor
        self.output.bias.data *= factor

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

    def scale_logits(self, factor: float) -> None:
        """Multiply the logits of a task with classes by `factor`."""
        neutral = self.correction.new_tensor([-1, COSINE_THRESHOLD])  # the correction under which all logits are 0
        self.correction.data = neutral + factor * (self.correction.data - neutral)

    def favour_second_class(self, margin: float) -> None:
        """Raise the second class's logit by `margin` against the first's."""
        self.correction.data[1] += margin / COSINE_SHARPNESS


def build_head(config: MinBertConfig, task: Task) -> Head | CosineHead:
    """The module for the task's `head`."""
    return CosineHead(task) if task.head == "cosine" else Head(config, task)
