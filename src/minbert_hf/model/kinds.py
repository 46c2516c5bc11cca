"""What each kind of task gives: its outputs, the loss on them, and the answers that they become.

Every other part of the package that must know a kind has a `kinds.py` of its own, whose classes are chosen by these.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .spans import TokenLogits, decode, tag_names

KindName = Literal["classification", "multilabel", "regression", "spans"]
Answer = dict[str, Any]

MAX_CLASSES = 10_000
MAX_ENTITY_TYPES = 1000
IGNORED = -100  # the label of a token that has no loss, as in torch and transformers
# Errors count in fifths of a task's range: that is plain MSE on 0-5, and weighs like cross-entropy on any other scale.
RANGE_UNITS = 5
# A two-class cosine head starts at this threshold, and its logits are this many times the distance from it.
COSINE_THRESHOLD = 0.75
COSINE_SHARPNESS = 10.0


class Output(ABC):
    """The outputs of one task's head. Its constructor raises `ValueError` for values that make no sense."""

    problem_type: ClassVar[str | None]  # transformers' name for the kind
    is_bounded: ClassVar[bool] = False  # whether a head's values must lie between -1 and 1

    @property
    @abstractmethod
    def size(self) -> int:
        """How many numbers the head gives for each input; in a span task, for each token."""

    @abstractmethod
    def names(self, task_name: str) -> list[str]:
        """A name for each of those numbers, as `id2label` has them."""

    @abstractmethod
    def loss(self, logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        """The loss against `labels` in the form that a stock model takes. `reduction` is torch's."""

    @abstractmethod
    def answers(self, logits: np.ndarray, top_k: int | None) -> list[Answer]:
        """What `Predictor.predict` returns for each row of `logits`, which are those of `Predictor.logits`."""

    def from_linear(self, values: Tensor, training: bool) -> Tensor:
        """The (rows, size) logits for the `values` of a head's last layer."""
        return values

    def from_cosine(self, cosines: Tensor, training: bool) -> Tensor:
        """The (rows, size) logits for the (rows, 1) `cosines` of pairs. It needs `follows_cosine`."""
        raise NotImplementedError

    @property
    def follows_cosine(self) -> bool:
        """Whether one cosine can decide the answer."""
        return False

    def prior_logits(self, labels: np.ndarray) -> np.ndarray:
        """(size,) the bias with which a new head starts, given its training `labels`.

        Where nearly all targets are "no", a head that starts at even odds spends its first steps on unlearning that.
        """
        return np.zeros(self.size)

    def linear_targets(self, labels: np.ndarray) -> np.ndarray:
        """(rows, size) what a head's last layer should follow for these training `labels`."""
        return labels


@dataclass(frozen=True)
class Classification(Output):
    """One of `labels` for each input."""

    labels: list[str]

    problem_type = "single_label_classification"

    def __post_init__(self) -> None:
        _check_labels(self.labels, 2, MAX_CLASSES)

    @property
    def size(self) -> int:
        return len(self.labels)

    def names(self, task_name: str) -> list[str]:
        return self.labels

    @property
    def follows_cosine(self) -> bool:
        return self.size == 2

    def linear_targets(self, labels: np.ndarray) -> np.ndarray:
        return labels[:, None] == np.arange(self.size)

    def from_cosine(self, cosines: Tensor, training: bool) -> Tensor:
        margin = COSINE_SHARPNESS * (cosines - COSINE_THRESHOLD)
        return torch.cat([-margin, margin], dim=1) / 2

    def loss(self, logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        return F.cross_entropy(logits, labels.long().view(-1), reduction=reduction)

    def answers(self, logits: np.ndarray, top_k: int | None) -> list[Answer]:
        best_labels = [self.labels[number] for number in logits.argmax(1).tolist()]
        by_label = _by_label(self.labels, logits, torch.from_numpy(logits).softmax(1), top_k)
        return [
            {"label": label, "score": probabilities[label], "probabilities": probabilities}
            for label, probabilities in zip(best_labels, by_label, strict=True)
        ]


@dataclass(frozen=True)
class Multilabel(Output):
    """Any number of `labels` for each input: those whose probability reaches their entry in `thresholds`, or 0.5."""

    labels: list[str]
    thresholds: Mapping[str, float] = field(compare=False)

    problem_type = "multi_label_classification"

    def __post_init__(self) -> None:
        _check_labels(self.labels, 1, MAX_CLASSES)
        known = set(self.labels)
        for label, threshold in self.thresholds.items():
            if label not in known or not 0 < threshold < 1:
                raise ValueError(f"`thresholds` takes a number between 0 and 1 for a label, not {label}: {threshold}.")

    @property
    def size(self) -> int:
        return len(self.labels)

    def names(self, task_name: str) -> list[str]:
        return self.labels

    def prior_logits(self, labels: np.ndarray) -> np.ndarray:
        positives = labels.sum(0)
        return np.log((positives + 1) / (len(labels) - positives + 1))

    def loss(self, logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, labels.to(logits), reduction=reduction)

    def decisions(self, logits: np.ndarray) -> np.ndarray:
        """(rows, labels) true for the labels that each row of `logits` gets."""
        thresholds = np.array([self.thresholds.get(label, 0.5) for label in self.labels])
        return torch.from_numpy(logits).sigmoid().numpy() >= thresholds

    def answers(self, logits: np.ndarray, top_k: int | None) -> list[Answer]:
        by_label = _by_label(self.labels, logits, torch.from_numpy(logits).sigmoid(), top_k)
        return [
            {"labels": list(compress(self.labels, chosen)), "probabilities": probabilities}
            for chosen, probabilities in zip(self.decisions(logits).tolist(), by_label, strict=True)
        ]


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

    @property
    def follows_cosine(self) -> bool:
        return True

    def from_linear(self, values: Tensor, training: bool) -> Tensor:
        scores = self.low + (values + 1) * self.span / 2
        # Clipping would stop the gradient of a score that has left the range.
        return scores if training else scores.clamp(self.low, self.high)

    def linear_targets(self, labels: np.ndarray) -> np.ndarray:
        return 2 * (labels[:, None] - self.low) / self.span - 1

    def from_cosine(self, cosines: Tensor, training: bool) -> Tensor:
        return self.from_linear(2 * cosines - 1, training)

    def loss(self, logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        unit = self.span / RANGE_UNITS
        return F.mse_loss(logits.view(-1), labels.float().view(-1), reduction=reduction) / unit**2

    def answers(self, logits: np.ndarray, top_k: int | None) -> list[Answer]:
        return [{"score": score} for score in logits[:, 0].tolist()]


@dataclass(frozen=True)
class Spans(Output):
    """The entities in each text, whose types are `labels`. With `whole_words`, none begins or ends within a word."""

    labels: list[str]
    whole_words: bool = field(compare=False)

    problem_type = None

    def __post_init__(self) -> None:
        _check_labels(self.labels, 1, MAX_ENTITY_TYPES)

    @property
    def size(self) -> int:
        return 2 * len(self.labels) + 1

    def names(self, task_name: str) -> list[str]:
        return tag_names(self.labels)

    def prior_logits(self, labels: np.ndarray) -> np.ndarray:
        counts = np.bincount(labels[labels != IGNORED], minlength=self.size) + 1
        return np.log(counts / counts.sum())

    def loss(self, logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        return F.cross_entropy(logits.view(-1, self.size), labels.long().flatten(), reduction=reduction)

    def answers(self, logits: np.ndarray, top_k: int | None) -> list[Answer]:
        return [{"spans": self._spans(row)} for row in logits]

    def _spans(self, logits: TokenLogits) -> list[dict[str, Any]]:
        return [
            {"start": start, "end": end, "text": logits.text[start:end], "label": self.labels[number], "score": score}
            for (start, end, number), score in decode(logits, self.whole_words)
        ]


# A `match` on this ends in `assert_never`, so mypy names each part that lacks a class for a new kind.
AnyOutput = Classification | Multilabel | Regression | Spans


def _check_labels(labels: list[str], fewest: int, most: int) -> None:
    if not fewest <= len(labels) <= most:
        raise ValueError(f"`labels` needs {fewest} to {most:,} classes.")
    if len({label.strip().casefold() for label in labels}) < len(labels):
        raise ValueError("`labels` names a class twice.")


def _by_label(
    labels: list[str], logits: np.ndarray, probabilities: Tensor, top_k: int | None
) -> list[dict[str, float]]:
    """Each row's `probabilities` by name: all of them, or the `top_k` highest in rank."""
    if top_k is None:
        return [dict(zip(labels, row, strict=True)) for row in probabilities.tolist()]
    ranking = torch.from_numpy(logits).argsort(dim=1, descending=True, stable=True)[:, :top_k]
    names = [[labels[number] for number in row] for row in ranking.tolist()]
    values = probabilities.gather(1, ranking).tolist()
    return [dict(zip(*row, strict=True)) for row in zip(names, values, strict=True)]
