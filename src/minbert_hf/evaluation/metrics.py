"""Metrics as local `evaluate` modules, since `evaluate.load` downloads a script and fails offline."""

import tempfile

import datasets
import evaluate
import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.model.tokenization import Row

Metrics = dict[str, float]

MOST_CLASSES_IN_CONFUSION = 50


def _info(description: str, dtype: str) -> evaluate.MetricInfo:
    features = datasets.Features({"predictions": datasets.Value(dtype), "references": datasets.Value(dtype)})
    return evaluate.MetricInfo(description=description, citation="", inputs_description="", features=features)


def classification_metrics(predictions: ArrayLike, references: ArrayLike, classes: int) -> Metrics:
    """With two classes `f1` is the second class's, and otherwise the macro mean."""
    macro = f1_score(references, predictions, average="macro", zero_division=0)
    return {
        "accuracy": float(accuracy_score(references, predictions)),
        "f1": float(f1_score(references, predictions, zero_division=0) if classes == 2 else macro),
        "macro_f1": float(macro),
    }


def correlation_metrics(predictions: ArrayLike, references: ArrayLike) -> Metrics:
    """Zero where either side is constant."""
    if any(np.ptp(np.asarray(values, float)) == 0 for values in (predictions, references)):
        return {"pearson": 0.0, "spearman": 0.0}
    return {
        "pearson": float(pearsonr(predictions, references).statistic),
        "spearman": float(spearmanr(predictions, references).statistic),
    }


class Classification(evaluate.Metric):
    _compute = staticmethod(classification_metrics)

    def _info(self) -> evaluate.MetricInfo:
        return _info("Accuracy and F1", "int64")


class Correlation(evaluate.Metric):
    _compute = staticmethod(correlation_metrics)

    def _info(self) -> evaluate.MetricInfo:
        return _info("Pearson's and Spearman's correlation", "float64")


def main_metric(task: Task) -> str:
    return "accuracy" if task.labels else "pearson"


def decisions(task: Task, logits: np.ndarray) -> np.ndarray:
    """(rows,) class numbers or scores."""
    if not np.isfinite(logits).all():
        raise MinBertError(f"The model's outputs for task {task.name!r} are not finite.")
    return logits.argmax(1) if task.labels else logits[:, 0].astype(float)


def task_metrics(task: Task, logits: np.ndarray, labels: np.ndarray) -> Metrics:
    predictions = decisions(task, logits)
    with (
        tempfile.TemporaryDirectory() as folder
    ):  # each metric makes a folder, by default in a cache that may be read-only
        if task.labels:
            metric = Classification(keep_in_memory=True, cache_dir=folder)
            return metric.compute(predictions=predictions, references=labels.astype(int), classes=task.outputs)
        return Correlation(keep_in_memory=True, cache_dir=folder).compute(predictions=predictions, references=labels)


def confusion(task: Task, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(true class, predicted class) counts."""
    return confusion_matrix(labels.astype(int), decisions(task, logits), labels=range(task.outputs))


def scores_pairs(task: Task) -> bool:
    """Such a task's rows can also judge the embeddings."""
    return task.pair and task.range is not None


def embedding_cosines(predictor: Predictor, rows: list[Row]) -> np.ndarray:
    """(rows, 1)"""
    vectors = predictor.embed([text for row in rows for text in row], normalize=True)
    return (vectors[0::2] * vectors[1::2]).sum(1, keepdims=True)


def embedding_metrics(task: Task, cosines: np.ndarray, labels: np.ndarray) -> Metrics:
    return {f"embedding_{name}": value for name, value in task_metrics(task, cosines, labels).items()}
