"""The search for a decision threshold."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from minbert_hf.evaluation.threshold import best_margin


@pytest.mark.parametrize(("metric", "average"), [("accuracy", "micro"), ("f1", "binary"), ("macro_f1", "macro")])
def test_the_threshold_is_the_best_of_all(metric, average):
    random = np.random.default_rng(0)
    labels = (random.random(80) < 0.2).astype(int)
    margins = (labels + random.normal(size=80) - 3).round(1)
    best = max(f1_score(labels, margins > cut, average=average) for cut in [-99, *margins])
    assert f1_score(labels, margins + best_margin(margins, labels, metric) > 0, average=average) == pytest.approx(best)
