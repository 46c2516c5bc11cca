"""95% confidence intervals of a task's metrics, over the rows that were scored."""

import math
from collections.abc import Iterable

import numpy as np
from scipy.stats import binomtest

from minbert_hf.evaluation.kinds import Scorer

RESAMPLES = 400
MOST_RESAMPLED_ROWS = 2000

Interval = tuple[float, float]


def intervals(scorer: Scorer, logits: np.ndarray, labels: np.ndarray, metrics: Iterable[str]) -> dict[str, Interval]:
    """For each of the named `metrics` of a `scorer` on these `logits` and `labels`."""
    values = scorer.values(logits, labels)
    return {name: _wilson(*values) if name == "accuracy" else _bootstrap(scorer, name, values) for name in metrics}


def _wilson(labels: np.ndarray, predictions: np.ndarray) -> Interval:
    """Unlike the bootstrap, it leaves room for error where every row is right."""
    low, high = binomtest(int((labels == predictions).sum()), len(labels)).proportion_ci(method="wilson")
    return float(low), float(high)


def _bootstrap(scorer: Scorer, metric: str, values: tuple[np.ndarray, ...]) -> Interval:
    """The spread of resamples, around the score itself: a resample lacks rare classes, which shifts a macro F1."""
    formula = scorer.formulas[metric]
    count = len(values[0])
    size = min(count, MOST_RESAMPLED_ROWS)
    resamples = np.random.default_rng(0).integers(count, size=(RESAMPLES, size))
    scores = [formula(*(array[rows] for array in values)) for rows in resamples]
    spread = (np.percentile(scores, [2.5, 97.5]) - np.median(scores)) * math.sqrt(size / count)
    low, high = (formula(*values) + spread).clip(min(*scores, 0), 1)
    return float(low), float(high)
