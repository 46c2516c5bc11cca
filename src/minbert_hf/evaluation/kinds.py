"""How each kind of task is scored, and how its errors are shown."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, assert_never

import numpy as np
from scipy.special import softmax
from sklearn.metrics import confusion_matrix

from minbert_hf.evaluation import metrics
from minbert_hf.evaluation.metrics import Formula, Metrics
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.kinds import Classification, Regression
from minbert_hf.model.tasks import Task

MOST_CLASSES_IN_CONFUSION = 50


@dataclass(frozen=True)
class Scorer(ABC):
    """Scores one task. In every method, `logits` are (rows, outputs) and `labels` are the (rows,) true values."""

    task: Task

    @property
    @abstractmethod
    def formulas(self) -> dict[str, Formula]:
        """The task's metrics by name. The first is the default."""

    @property
    @abstractmethod
    def judges_embeddings(self) -> bool:
        """Whether the task's labels can also score the cosine of a row's two embeddings."""

    @abstractmethod
    def decisions(self, logits: np.ndarray) -> np.ndarray:
        """(rows,) what the model answers, in the form of labels."""

    @abstractmethod
    def errors(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(rows,) how wrong each answer is; 0 for a right one."""

    @abstractmethod
    def shown(self, label: float) -> str | float:
        """A `label` or a decision, as a person reads it."""

    @abstractmethod
    def confusion(self, logits: np.ndarray, labels: np.ndarray) -> list[list[int]] | None:
        """Counts by true class and predicted class, if there are few enough classes to show."""

    @abstractmethod
    def plot(self, logits: np.ndarray, labels: np.ndarray, folder: Path) -> dict[str, Any]:
        """Draw the errors into `folder`. Returns the entries of a report that hold the plot's numbers."""

    @abstractmethod
    def are_own_answers(self, logits: np.ndarray, labels: np.ndarray) -> bool:
        """Whether the labels are too close to the model's answers to have come from anywhere else."""

    @abstractmethod
    def agreement(self, logits: np.ndarray, other_logits: np.ndarray) -> Metrics:
        """How far the `other_logits` of an export are from the model's own."""

    def default_metric(self) -> str:
        """The name of the metric that counts where a recipe names none."""
        return next(iter(self.formulas))

    def values(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The labels and the decisions, as the formulas take them."""
        if not np.isfinite(logits).all():
            raise MinBertError(f"The model's outputs for task {self.task.name!r} are not finite.")
        decisions = self.decisions(logits)
        return labels.astype(decisions.dtype), decisions

    def metrics(self, logits: np.ndarray, labels: np.ndarray) -> Metrics:
        """The value of each metric."""
        return metrics.compute_metrics(self.formulas, *self.values(logits, labels))


@dataclass(frozen=True)
class ClassificationScorer(Scorer):
    """An error is the probability that a wrong answer leaves to other classes, and a difference is in probability."""

    output: Classification

    @property
    def formulas(self) -> dict[str, Formula]:
        f1 = metrics.binary_f1 if self.output.size == 2 else metrics.macro_f1
        return {"accuracy": metrics.accuracy, "f1": f1, "macro_f1": metrics.macro_f1}

    @property
    def judges_embeddings(self) -> bool:
        return False

    def decisions(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(1)

    def errors(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        # Row by row, since a copy of all logits is large when there are thousands of classes.
        true_probabilities = np.array([softmax(row)[int(label)] for row, label in zip(logits, labels, strict=True)])
        return (self.decisions(logits) != labels) * (1 - true_probabilities)

    def shown(self, label: float) -> str:
        return self.output.labels[int(label)]

    def confusion(self, logits: np.ndarray, labels: np.ndarray) -> list[list[int]] | None:
        if self.output.size > MOST_CLASSES_IN_CONFUSION:
            return None
        return confusion_matrix(*self.values(logits, labels), labels=range(self.output.size)).tolist()

    def plot(self, logits: np.ndarray, labels: np.ndarray, folder: Path) -> dict[str, Any]:
        from minbert_hf.evaluation.plots import plot_confusion

        counts = self.confusion(logits, labels)
        if counts is None:
            return {}
        plot_confusion(np.array(counts), self.output.labels, self.task.name, folder / "confusion.png")
        return {"classes": self.output.labels, "confusion": counts}

    def are_own_answers(self, logits: np.ndarray, labels: np.ndarray) -> bool:
        return False  # a good model may get every class right

    def agreement(self, logits: np.ndarray, other_logits: np.ndarray) -> Metrics:
        differences = np.abs(softmax(logits, 1) - softmax(other_logits, 1)).max(1)
        same_label = self.decisions(logits) == self.decisions(other_logits)
        return {"same_label": float(same_label.mean()), **_spread(differences)}


@dataclass(frozen=True)
class RegressionScorer(Scorer):
    """An error is the distance from the true score, and a difference is in shares of the range."""

    output: Regression

    @property
    def formulas(self) -> dict[str, Formula]:
        return {"pearson": metrics.pearson, "spearman": metrics.spearman}

    @property
    def judges_embeddings(self) -> bool:
        return self.task.pair

    def decisions(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0].astype(float)

    def errors(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.abs(self.decisions(logits) - labels)

    def shown(self, label: float) -> float:
        return round(label, 4)

    def confusion(self, logits: np.ndarray, labels: np.ndarray) -> None:
        return None

    def plot(self, logits: np.ndarray, labels: np.ndarray, folder: Path) -> dict[str, Any]:
        from minbert_hf.evaluation.plots import plot_scatter

        plot_scatter(labels, self.decisions(logits), self.task.name, folder / "scatter.png")
        return {}

    def are_own_answers(self, logits: np.ndarray, labels: np.ndarray) -> bool:
        inner_scores = set(labels) - {self.output.low, self.output.high}  # clipping can meet the bounds exactly
        return len(inner_scores) > 1 and bool(self.errors(logits, labels).max() < 1e-4 * self.output.span)

    def agreement(self, logits: np.ndarray, other_logits: np.ndarray) -> Metrics:
        return _spread(np.abs(logits - other_logits) / self.output.span)


def scorer_of(task: Task) -> Scorer:
    """The object for the kind of `task`."""
    match task.output:
        case Classification():
            return ClassificationScorer(task, task.output)
        case Regression():
            return RegressionScorer(task, task.output)
        case _:
            assert_never(task.output)


def _spread(differences: np.ndarray) -> Metrics:
    return {"mean_difference": float(differences.mean()), "largest_difference": float(differences.max())}
