"""The search for a decision threshold."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from minbert_hf.evaluation.threshold import best_margin, label_thresholds


@pytest.mark.parametrize(("metric", "average"), [("accuracy", "micro"), ("f1", "binary"), ("macro_f1", "macro")])
def test_the_threshold_is_the_best_of_all(metric, average):
    random = np.random.default_rng(0)
    labels = (random.random(80) < 0.2).astype(int)
    margins = (labels + random.normal(size=80) - 3).round(1)
    best = max(f1_score(labels, margins > cut, average=average) for cut in [-99, *margins])
    assert f1_score(labels, margins + best_margin(margins, labels, metric) > 0, average=average) == pytest.approx(best)


def test_a_frequent_label_gets_its_own_threshold_and_a_rare_one_stays_near_the_common_one():
    random = np.random.default_rng(0)
    labels = random.random((4000, 4)) < [0.4, 0.4, 0.3, 0.0005]
    logits = np.where(labels, 1, -1) + random.normal(0, 0.4, labels.shape) + [0, 0, -2, -2]
    thresholds = label_thresholds(logits, labels)
    assert thresholds[:3] == pytest.approx([0.5, 0.5, 0.12], abs=0.06)
    assert thresholds[3] == pytest.approx(thresholds[0], abs=0.08)
