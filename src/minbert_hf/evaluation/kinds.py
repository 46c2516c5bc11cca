"""How each kind of task is scored, and how its errors are shown."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, assert_never

import numpy as np
import torch
from scipy.special import expit, softmax
from sklearn.metrics import confusion_matrix

from minbert_hf.evaluation import calibration, counts, metrics
from minbert_hf.evaluation.metrics import Formula, Metrics
from minbert_hf.evaluation.threshold import label_thresholds
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.kinds import Classification, Multilabel, Regression, Spans
from minbert_hf.model.spans import Span, decode
from minbert_hf.model.tasks import Task
from minbert_hf.model.texts import Row

MOST_CLASSES_IN_CONFUSION = 50
MOST_CONFUSED = 10


@dataclass(frozen=True)
class Scorer(ABC):
    """Scores one task. In every method, `logits` are those of `Predictor.logits`, and `labels` those of `Examples`."""

    task: Task

    has_thresholds: ClassVar[bool] = False
    can_calibrate: ClassVar[bool] = False

    @property
    @abstractmethod
    def formulas(self) -> dict[str, Formula]:
        """The task's metrics by name. The first is the default."""

    @abstractmethod
    def decisions(self, logits: np.ndarray) -> np.ndarray:
        """What the model answers, in the form of labels."""

    @abstractmethod
    def errors(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(rows,) how wrong each answer is; 0 for a right one."""

    @abstractmethod
    def shown(self, label: Any, row: Row) -> Any:
        """The `label` or the decision for a `row`, as a cell for a person to read."""

    @abstractmethod
    def report(self, logits: np.ndarray, labels: np.ndarray, folder: Path) -> dict[str, Any]:
        """Draw the errors into `folder`. Returns what a report says of them beyond the metrics."""

    @abstractmethod
    def agreement(self, logits: np.ndarray, other_logits: np.ndarray) -> Metrics:
        """How far the `other_logits` of an export are from the model's own."""

    @property
    def judges_embeddings(self) -> bool:
        """Whether the task's labels can also score the cosine of a row's two embeddings."""
        return False

    def default_metric(self) -> str:
        """The name of the metric that counts where a recipe names none."""
        return next(iter(self.formulas))

    def values(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        """What the formulas take, each with an entry for every row: here, the labels and the decisions."""
        self._require_finite(logits)
        decisions = self.decisions(logits)
        return labels.astype(decisions.dtype), decisions

    def metrics(self, logits: np.ndarray, labels: np.ndarray) -> Metrics:
        """The value of each metric."""
        return metrics.compute_metrics(self.formulas, *self.values(logits, labels))

    def confusion(self, logits: np.ndarray, labels: np.ndarray) -> list[list[int]] | None:
        """Counts by true class and predicted class, if each row has one and there are few enough to show."""
        return None

    def by_label(self, logits: np.ndarray, labels: np.ndarray) -> dict[str, Metrics] | None:
        """The scores of each label, if a row may have several."""
        return None

    def fitted(self, logits: np.ndarray, labels: np.ndarray) -> Task:
        """The task with the thresholds that suit these dev rows, if it `has_thresholds`."""
        return self.task

    def temperature(self, logits: np.ndarray, labels: np.ndarray) -> float:
        """By what to divide the logits so that their probabilities fit these dev rows, if it `can_calibrate`."""
        self._require_finite(logits)
        tensors = torch.from_numpy(logits).double(), torch.from_numpy(labels)
        return calibration.best_temperature(
            lambda temperature: self.task.output.loss(tensors[0] / temperature, tensors[1], reduction="sum").item()
        )

    def are_own_answers(self, logits: np.ndarray, labels: np.ndarray) -> bool:
        """Whether the labels are too close to the model's answers to have come from anywhere else."""
        return False  # a good model may get every class right

    def _require_finite(self, numbers: np.ndarray) -> None:
        if not np.isfinite(numbers).all():
            raise MinBertError(f"The model's outputs for task {self.task.name!r} are not finite.")


@dataclass(frozen=True)
class ClassificationScorer(Scorer):
    """An error is the probability that a wrong answer leaves to other classes, and a difference is in probability."""

    output: Classification

    can_calibrate = True

    @property
    def formulas(self) -> dict[str, Formula]:
        f1 = metrics.binary_f1 if self.output.size == 2 else metrics.macro_f1
        return {"accuracy": metrics.accuracy, "f1": f1, "macro_f1": metrics.macro_f1}

    def decisions(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(1)

    def errors(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        # Row by row, since a copy of all logits is large when there are thousands of classes.
        true_probabilities = np.array([softmax(row)[int(label)] for row, label in zip(logits, labels, strict=True)])
        return (self.decisions(logits) != labels) * (1 - true_probabilities)

    def shown(self, label: float, row: Row) -> str:
        return self.output.labels[int(label)]

    def confusion(self, logits: np.ndarray, labels: np.ndarray) -> list[list[int]] | None:
        if self.output.size > MOST_CLASSES_IN_CONFUSION:
            return None
        return confusion_matrix(*self.values(logits, labels), labels=range(self.output.size)).tolist()

    def report(self, logits: np.ndarray, labels: np.ndarray, folder: Path) -> dict[str, Any]:
        from minbert_hf.evaluation.plots import plot_confusion, plot_reliability

        true, predicted = self.values(logits, labels)
        confidence = np.array([softmax(row).max() for row in logits], float)
        is_right = true == predicted
        # The counts of each class, as if they were those of one row.
        totals = [np.bincount(rows, minlength=self.output.size)[None] for rows in (true, predicted, true[is_right])]
        mistakes = Counter(zip(true[~is_right], predicted[~is_right], strict=True)).most_common(MOST_CONFUSED)
        names = self.output.labels
        entries: dict[str, Any] = {
            "by_label": counts.by_class(names, *totals),
            "most_confused": [
                {"label": names[label], "prediction": names[prediction], "rows": rows}
                for (label, prediction), rows in mistakes
            ],
            "calibration_error": calibration.calibration_error(confidence, is_right),
            "reliability": calibration.reliability(confidence, is_right),
            "by_threshold": calibration.by_threshold(confidence, is_right),
        }
        plot_reliability(entries["reliability"], self.task.name, folder / "reliability.png")
        if (matrix := self.confusion(logits, labels)) is not None:
            plot_confusion(np.array(matrix), names, self.task.name, folder / "confusion.png")
            entries |= {"classes": names, "confusion": matrix}
        return entries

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

    def shown(self, label: float, row: Row) -> float:
        return round(label, 4)

    def report(self, logits: np.ndarray, labels: np.ndarray, folder: Path) -> dict[str, Any]:
        from minbert_hf.evaluation.plots import plot_scatter

        plot_scatter(labels, self.decisions(logits), self.task.name, folder / "scatter.png")
        return {}

    def are_own_answers(self, logits: np.ndarray, labels: np.ndarray) -> bool:
        inner_scores = set(labels) - {self.output.low, self.output.high}  # clipping can meet the bounds exactly
        return len(inner_scores) > 1 and bool(self.errors(logits, labels).max() < 1e-4 * self.output.span)

    def agreement(self, logits: np.ndarray, other_logits: np.ndarray) -> Metrics:
        return _spread(np.abs(logits - other_logits) / self.output.span)


@dataclass(frozen=True)
class CountingScorer(Scorer):
    """For answers that hold any number of things. An error is how many of a row's are missed or wrong."""

    output: Multilabel | Spans

    @abstractmethod
    def values(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        """Three (rows, classes) counts: true, predicted and correct."""

    def metrics(self, logits: np.ndarray, labels: np.ndarray) -> Metrics:
        values = self.values(logits, labels)
        return {name: formula(*values) for name, formula in self.formulas.items()}

    def by_label(self, logits: np.ndarray, labels: np.ndarray) -> dict[str, Metrics]:
        return counts.by_class(self.output.labels, *self.values(logits, labels))

    def errors(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        true, predicted, correct = (values.sum(1) for values in self.values(logits, labels))
        return true + predicted - 2 * correct

    def report(self, logits: np.ndarray, labels: np.ndarray, folder: Path) -> dict[str, Any]:
        from minbert_hf.evaluation.plots import plot_by_label

        plot_by_label(self.by_label(logits, labels), self.task.name, folder / "by-label.png")
        return {}


@dataclass(frozen=True)
class MultilabelScorer(CountingScorer):
    """A difference is in probability."""

    output: Multilabel

    has_thresholds = True
    can_calibrate = True

    @property
    def formulas(self) -> dict[str, Formula]:
        return {"micro_f1": counts.micro_f1, "macro_f1": counts.macro_f1}

    def decisions(self, logits: np.ndarray) -> np.ndarray:
        return self.output.decisions(logits)

    def values(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        self._require_finite(logits)
        decisions = self.decisions(logits)
        return labels, decisions, labels & decisions

    def shown(self, label: np.ndarray, row: Row) -> list[str]:
        return list(compress(self.output.labels, label))

    def fitted(self, logits: np.ndarray, labels: np.ndarray) -> Task:
        self._require_finite(logits)
        thresholds = label_thresholds(logits, labels).round(4).tolist()
        return replace(self.task, thresholds=dict(zip(self.output.labels, thresholds, strict=True)))

    def agreement(self, logits: np.ndarray, other_logits: np.ndarray) -> Metrics:
        same_labels = (self.decisions(logits) == self.decisions(other_logits)).all(1)
        return {"same_label": float(same_labels.mean()), **_spread(np.abs(expit(logits) - expit(other_logits)).max(1))}


@dataclass(frozen=True)
class SpanScorer(CountingScorer):
    """An entity is correct if its start, end and type all are. A difference is in the probability of a token's tag."""

    output: Spans

    @property
    def formulas(self) -> dict[str, Formula]:
        return {"f1": counts.micro_f1, "precision": counts.precision, "recall": counts.recall}

    def decisions(self, logits: np.ndarray) -> np.ndarray:
        return np.fromiter(([span for span, _ in decode(row, self.output.whole_words)] for row in logits), object)

    def values(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        self._require_finite(_of_all_tokens(logits))
        found = np.zeros((3, len(labels), len(self.output.labels)), np.int32)
        for row, (true, predicted) in enumerate(zip(labels, self.decisions(logits), strict=True)):
            for which, spans in enumerate((true, predicted, set(true) & set(predicted))):
                for span in spans:
                    found[which, row, span.type] += 1
        return tuple(found)

    def shown(self, label: list[Span], row: Row) -> list[str]:
        return [f"{row[0][span.start : span.end]} ({self.output.labels[span.type]})" for span in label]

    def agreement(self, logits: np.ndarray, other_logits: np.ndarray) -> Metrics:
        same_spans = self.decisions(logits) == self.decisions(other_logits)
        own, other = (softmax(_of_all_tokens(rows), 1) for rows in (logits, other_logits))
        return {"same_label": float(same_spans.mean()), **_spread(np.abs(own - other).max(1))}


def scorer_of(task: Task) -> Scorer:
    """The object for the kind of `task`."""
    match task.output:
        case Classification():
            return ClassificationScorer(task, task.output)
        case Multilabel():
            return MultilabelScorer(task, task.output)
        case Spans():
            return SpanScorer(task, task.output)
        case Regression():
            return RegressionScorer(task, task.output)
        case _:
            assert_never(task.output)


def _of_all_tokens(logits: np.ndarray) -> np.ndarray:
    return np.concatenate([row.values for row in logits])


def _spread(differences: np.ndarray) -> Metrics:
    return {"mean_difference": float(differences.mean()), "largest_difference": float(differences.max())}
