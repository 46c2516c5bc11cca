"""What each kind of task gives: its outputs, the loss on them, and the answers that they become.

Every other part of the package that must know a kind has a `kinds.py` of its own, whose classes are chosen by these.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

KindName = Literal["classification", "regression"]
Answer = dict[str, Any]

MAX_CLASSES = 10_000
# Errors count in fifths of a task's range: that is plain MSE on 0-5, and weighs like cross-entropy on any other scale.
RANGE_UNITS = 5
# A two-class cosine head starts at this threshold, and its logits are this many times the distance from it.
COSINE_THRESHOLD = 0.75
COSINE_SHARPNESS = 10.0


class Output(ABC):
    """The outputs of one task's head. Its constructor raises `ValueError` for values that make no sense."""

    problem_type: ClassVar[str]  # transformers' name for the kind
    is_bounded: ClassVar[bool]  # whether a head's values must lie between -1 and 1

    @property
    @abstractmethod
    def size(self) -> int:
        """How many numbers the head gives for each input."""

    @abstractmethod
    def names(self, task_name: str) -> list[str]:
        """A name for each of those numbers, as `id2label` has them."""

    @abstractmethod
    def from_linear(self, values: Tensor, training: bool) -> Tensor:
        """The (rows, size) logits for the `values` of a head's last layer."""

    @abstractmethod
    def from_cosine(self, cosines: Tensor, training: bool) -> Tensor:
        """The (rows, size) logits for the (rows, 1) `cosines` of pairs."""

    @abstractmethod
    def loss(self, logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        """The loss against (rows,) `labels`. `reduction` is torch's."""

    @abstractmethod
    def answers(self, logits: Tensor, top_k: int | None) -> list[Answer]:
        """What `Predictor.predict` returns for each row of `logits`."""


@dataclass(frozen=True)
class Classification(Output):
    """One of `labels` for each input."""

    labels: list[str]

    problem_type = "single_label_classification"
    is_bounded = False

    def __post_init__(self) -> None:
        if not 2 <= len(self.labels) <= MAX_CLASSES:
            raise ValueError(f"`labels` needs 2 to {MAX_CLASSES:,} classes.")
        if len({label.strip().casefold() for label in self.labels}) < len(self.labels):
            raise ValueError("`labels` names a class twice.")

    @property
    def size(self) -> int:
        return len(self.labels)

    def names(self, task_name: str) -> list[str]:
        return self.labels

    def from_linear(self, values: Tensor, training: bool) -> Tensor:
        return values

    def from_cosine(self, cosines: Tensor, training: bool) -> Tensor:
        margin = COSINE_SHARPNESS * (cosines - COSINE_THRESHOLD)
        return torch.cat([-margin, margin], dim=1) / 2

    def loss(self, logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        return F.cross_entropy(logits, labels.long().view(-1), reduction=reduction)

    def answers(self, logits: Tensor, top_k: int | None) -> list[Answer]:
        best_labels = [self.labels[number] for number in logits.argmax(1).tolist()]
        return [
            {"label": label, "score": probabilities[label], "probabilities": probabilities}
            for label, probabilities in zip(best_labels, self._probabilities(logits, top_k), strict=True)
        ]

    def _probabilities(self, logits: Tensor, top_k: int | None) -> list[dict[str, float]]:
        probabilities = logits.softmax(1)
        if top_k is None:
            return [dict(zip(self.labels, row, strict=True)) for row in probabilities.tolist()]
        ranking = logits.argsort(dim=1, descending=True, stable=True)[:, :top_k]
        names = [[self.labels[number] for number in row] for row in ranking.tolist()]
        values = probabilities.gather(1, ranking).tolist()
        return [dict(zip(*row, strict=True)) for row in zip(names, values, strict=True)]


@dataclass(frozen=True)
class Regression(Output):
    """A score from `low` to `high` for each input."""

    low: float
    high: float

    problem_type = "regression"
    is_bounded = True

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise ValueError("`range` must be [lowest, highest].")

    @property
    def size(self) -> int:
        return 1

    @property
    def span(self) -> float:
        """The distance from the lowest score to the highest."""
        return self.high - self.low

    def names(self, task_name: str) -> list[str]:
        return [task_name]

    def from_linear(self, values: Tensor, training: bool) -> Tensor:
        scores = self.low + (values + 1) * self.span / 2
        # Clipping would stop the gradient of a score that has left the range.
        return scores if training else scores.clamp(self.low, self.high)

    def from_cosine(self, cosines: Tensor, training: bool) -> Tensor:
        return self.from_linear(2 * cosines - 1, training)

    def loss(self, logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        unit = self.span / RANGE_UNITS
        return F.mse_loss(logits.view(-1), labels.float().view(-1), reduction=reduction) / unit**2

    def answers(self, logits: Tensor, top_k: int | None) -> list[Answer]:
        return [{"score": score} for score in logits[:, 0].tolist()]


# A `match` on this ends in `assert_never`, so mypy names each part that lacks a class for a new kind.
AnyOutput = Classification | Regression
