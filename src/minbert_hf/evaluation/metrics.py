"""The metrics, as local `evaluate` modules, since `evaluate.load` downloads a script and fails offline."""

import tempfile
from collections.abc import Callable, Mapping
from typing import Any

import datasets
import evaluate
import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import accuracy_score, f1_score

Metrics = dict[str, float]
Formula = Callable[..., float]  # of arrays with an entry for each row, such as the true labels and the predictions


def accuracy(labels: ArrayLike, predictions: ArrayLike) -> float:
    """The share of `predictions` that equal their `labels`."""
    return float(accuracy_score(labels, predictions))


def macro_f1(labels: ArrayLike, predictions: ArrayLike) -> float:
    """The mean F1 of the classes that occur in `labels` or `predictions`."""
    return float(f1_score(labels, predictions, average="macro", zero_division=0))


def binary_f1(labels: ArrayLike, predictions: ArrayLike) -> float:
    """The F1 of the second of two classes in `labels` and `predictions`."""
    return float(f1_score(labels, predictions, zero_division=0))


def pearson(labels: ArrayLike, predictions: ArrayLike) -> float:
    """Pearson's correlation; 0 if the `labels` or the `predictions` are constant."""
    return float(pearsonr(predictions, labels).statistic) if _both_vary(labels, predictions) else 0.0


def spearman(labels: ArrayLike, predictions: ArrayLike) -> float:
    """Spearman's rank correlation; 0 if the `labels` or the `predictions` are constant."""
    return float(spearmanr(predictions, labels).statistic) if _both_vary(labels, predictions) else 0.0


def compute_metrics(formulas: Mapping[str, Formula], labels: np.ndarray, predictions: np.ndarray) -> Metrics:
    """The value of each of the named `formulas`. `labels` and `predictions` have the same dtype."""
    # Each module makes a folder, by default in a cache that may be read-only.
    with tempfile.TemporaryDirectory() as folder:
        module = _Module(formulas, str(labels.dtype), keep_in_memory=True, cache_dir=folder)
        return module.compute(predictions=predictions, references=labels)


class _Module(evaluate.Metric):
    def __init__(self, formulas: Mapping[str, Formula], dtype: str, **options: Any) -> None:
        self.formulas = formulas
        self.dtype = dtype
        super().__init__(**options)

    def _info(self) -> evaluate.MetricInfo:
        value = datasets.Value(self.dtype)
        features = datasets.Features({"predictions": value, "references": value})
        return evaluate.MetricInfo(", ".join(self.formulas), citation="", inputs_description="", features=features)

    def _compute(self, predictions: ArrayLike, references: ArrayLike) -> Metrics:
        return {name: formula(references, predictions) for name, formula in self.formulas.items()}


def _both_vary(first: ArrayLike, second: ArrayLike) -> bool:
    return bool(np.ptp(np.asarray(first, float))) and bool(np.ptp(np.asarray(second, float)))
