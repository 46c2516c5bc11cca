"""Precision, recall and F1 of labels or entities, from counts.

Each function takes three (rows, classes) arrays: how many of each class are `true`, how many were `predicted`, and how
many of those are `correct`. A share of nothing is 0.
"""

from collections.abc import Sequence

import numpy as np

from minbert_hf.evaluation.metrics import Metrics


def precision(true: np.ndarray, predicted: np.ndarray, correct: np.ndarray) -> float:
    """The share of the predictions that are correct."""
    return float(correct.sum() / max(predicted.sum(), 1))


def recall(true: np.ndarray, predicted: np.ndarray, correct: np.ndarray) -> float:
    """The share of what is true that was found."""
    return float(correct.sum() / max(true.sum(), 1))


def micro_f1(true: np.ndarray, predicted: np.ndarray, correct: np.ndarray) -> float:
    """The F1 of all classes together."""
    return float(2 * correct.sum() / max(true.sum() + predicted.sum(), 1))


def macro_f1(true: np.ndarray, predicted: np.ndarray, correct: np.ndarray) -> float:
    """The mean F1 of the classes that are true or predicted in some row."""
    totals = true.sum(0) + predicted.sum(0)
    scores = 2 * correct.sum(0) / totals.clip(1)
    return float(scores.sum() / max(np.count_nonzero(totals), 1))


def by_class(
    classes: Sequence[str], true: np.ndarray, predicted: np.ndarray, correct: np.ndarray
) -> dict[str, Metrics]:
    """The scores of each of the `classes` that is true or predicted in some row. `support` is how often it is true."""
    table = {}
    for name, *counts in zip(classes, true.T, predicted.T, correct.T, strict=True):
        if any(column.any() for column in counts):
            scores = {"precision": precision(*counts), "recall": recall(*counts), "f1": micro_f1(*counts)}
            table[name] = scores | {"support": int(counts[0].sum())}
    return table
