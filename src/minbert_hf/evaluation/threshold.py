"""The decision threshold of a two-class task."""

import numpy as np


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
