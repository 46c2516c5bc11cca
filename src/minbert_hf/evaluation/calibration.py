"""How far a classifier's confidence can be trusted.

The measures take the (rows,) `confidence` of the answers, which is their probability, and whether each `is_right`.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

BINS = 10
THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
TEMPERATURES = (0.1, 10)  # the lowest and the highest
PRIOR_ROWS = 2  # the pull toward a temperature of 1 is as strong as about so many rows


def best_temperature(total_loss: Callable[[float], float]) -> float:
    """The divisor of logits under which `total_loss`, their negative log-likelihood over all rows, is lowest.

    Without the pull toward 1, a few rows that are all right would make a model certain of everything.
    """
    found = minimize_scalar(
        lambda log: total_loss(np.exp(log)) + PRIOR_ROWS * log**2, bounds=np.log(TEMPERATURES), method="bounded"
    )
    return float(np.exp(found.x))


def reliability(confidence: np.ndarray, is_right: np.ndarray) -> list[dict[str, float]]:
    """The rows, mean confidence and accuracy in each of `BINS` equal ranges of confidence that has any rows."""
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    members = [bins == number for number in np.unique(bins)]
    return [
        {"rows": int(own.sum()), "confidence": float(confidence[own].mean()), "accuracy": float(is_right[own].mean())}
        for own in members
    ]


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The expected calibration error: the mean over rows of the gap between their bin's confidence and accuracy."""
    bins = reliability(confidence, is_right)
    return sum(one["rows"] * abs(one["confidence"] - one["accuracy"]) for one in bins) / len(confidence)


def by_threshold(confidence: np.ndarray, is_right: np.ndarray) -> list[dict[str, float | None]]:
    """For each of the `THRESHOLDS`, the share of the rows whose confidence reaches it, and their accuracy."""
    table = []
    for threshold in THRESHOLDS:
        passes = confidence >= threshold
        accuracy = float(is_right[passes].mean()) if passes.any() else None
        table.append({"threshold": threshold, "share": float(passes.mean()), "accuracy": accuracy})
    return table
