"""The decision thresholds of a two-class task, and of a multi-label one."""

import numpy as np
from scipy.special import expit

CUTS = np.linspace(-5, 5, 101)  # the logits that are tried as a label's threshold
HALF_TRUSTED_ROWS = 50  # a label with this many rows gets a threshold halfway between the common one and its own best


def best_margin(margins: np.ndarray, labels: np.ndarray, metric: str) -> float:
    """What to add to the second class's logit for the best `metric`. Among equals, the smallest change wins.

    Args:
        margins: (rows,) the second class's logit minus the first's.
        labels: (rows,) 0 or 1.
        metric: The name of a classification metric.
    """
    values = np.unique(margins.astype(float))
    midpoints = (values[:-1] + values[1:]) / 2
    cuts = np.concatenate([[0.0, values[0] - 1, values[-1] + 1], midpoints])
    cuts = cuts[np.argsort(np.abs(cuts), kind="stable")]

    # (cuts,) counts, if every row above the cut is called positive
    positives = np.sort(margins[labels == 1])
    negatives = np.sort(margins[labels == 0])
    false_negatives = np.searchsorted(positives, cuts, side="right")
    true_negatives = np.searchsorted(negatives, cuts, side="right")
    true_positives = len(positives) - false_negatives
    errors = false_negatives + len(negatives) - true_negatives

    def f1(hits: np.ndarray) -> np.ndarray:
        return 2 * hits / np.maximum(2 * hits + errors, 1)

    scores = {"accuracy": -errors, "f1": f1(true_positives), "macro_f1": f1(true_positives) + f1(true_negatives)}
    return -float(cuts[scores[metric].argmax()])


def label_thresholds(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(labels,) the probability from which each label should be given, by (rows, labels) `logits` and true `labels`.

    All start at the threshold with the best micro F1. Each then moves toward the one with its own best F1, as far as
    its number of rows can be trusted: the best threshold for three rows is mostly chance.
    """
    support = labels.sum(0)
    # (cuts, labels)
    predicted = np.stack([(logits >= cut).sum(0) for cut in CUTS])
    correct = np.stack([(labels & (logits >= cut)).sum(0) for cut in CUTS])

    common = _best_cut(correct.sum(1) / (predicted.sum(1) + support.sum()).clip(1), nearest_to=0.0)
    own = np.array([_best_cut(scores, nearest_to=common) for scores in (correct / (predicted + support).clip(1)).T])
    trust = support / (support + HALF_TRUSTED_ROWS)
    return expit(common + trust * (own - common))


def _best_cut(scores: np.ndarray, nearest_to: float) -> float:
    best = CUTS[scores == scores.max()]
    return float(best[np.abs(best - nearest_to).argmin()])
