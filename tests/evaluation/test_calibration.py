"""Temperatures, and the intervals of scores."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from support import tiny

from minbert_hf import MinBertError, Predictor, Task
from minbert_hf.evaluation.intervals import intervals
from minbert_hf.evaluation.kinds import scorer_of

CLASSES = scorer_of(Task("one", labels=["a", "b", "c"]))
RANDOM = np.random.default_rng


@pytest.mark.parametrize("true", [0.5, 3.0])
def test_the_temperature_that_made_the_labels_is_found(true):
    logits = RANDOM(0).normal(0, 2, (4000, 3)).astype(np.float32)
    classes = (RANDOM(1).random((4000, 1)) > softmax(logits / true, 1).cumsum(1)).sum(1).clip(max=2).astype(float)
    assert CLASSES.temperature(logits, classes) == pytest.approx(true, rel=0.1)
    tags = scorer_of(Task("one", labels=["a", "b", "c"], kind="multilabel"))
    assert tags.temperature(logits, RANDOM(2).random((4000, 3)) < expit(logits / true)) == pytest.approx(true, rel=0.1)


def test_a_few_right_rows_do_not_make_a_model_certain():
    logits = np.eye(3, dtype=np.float32)[[0, 1, 2, 0, 1]]
    assert softmax(logits / CLASSES.temperature(logits, logits.argmax(1).astype(float)), 1).max() < 0.85


@pytest.mark.parametrize("head", ["{}", "{encoding: siamese, head: cosine, labels: [different, same]}"])
def test_the_temperature_is_in_the_saved_weights(fit, tmp_path, head):
    fit(f"tasks.paraphrase={head}", output="plain")
    temperature = (
        fit(f"tasks.paraphrase={head[:-1]}{', ' * (len(head) > 2)}calibrate: true}}").results["paraphrase"].temperature
    )
    plain, found = (
        Predictor.from_pretrained(tmp_path / one).logits("paraphrase", tiny.PAIRS) for one in ("plain", "run")
    )
    assert abs(temperature - 1) > 0.01
    assert found == pytest.approx(plain / temperature, abs=1e-5)


def test_a_score_cannot_be_calibrated(fit):
    with pytest.raises(MinBertError, match="`calibrate` needs"):
        fit("tasks.similarity.calibrate=true")


def test_an_accuracy_has_wilsons_interval():
    logits = np.eye(3)[np.zeros(77, int)]
    found = intervals(CLASSES, logits, np.r_[np.zeros(65), np.ones(12)], ["accuracy"])
    assert found["accuracy"] == pytest.approx((0.747, 0.909), abs=1e-3)
    assert intervals(CLASSES, logits, np.zeros(77), ["accuracy"])["accuracy"] == pytest.approx((0.952, 1), abs=1e-3)


@pytest.mark.parametrize("rows", [200, 20_000])
def test_a_correlation_has_about_fishers_interval(rows):
    labels = RANDOM(0).normal(size=rows)
    scores = labels + RANDOM(1).normal(size=rows)
    found = intervals(scorer_of(Task("one", range=(-9, 9))), scores[:, None], labels, ["pearson"])["pearson"]
    expected = np.tanh(np.arctanh(np.corrcoef(labels, scores)[0, 1]) + np.array([-1.96, 1.96]) / np.sqrt(rows - 3))
    assert found == pytest.approx(expected, abs=0.2 * np.ptp(expected))
