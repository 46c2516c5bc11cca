"""The scores of a run."""

import json

import pytest


@pytest.mark.parametrize("head", [[], ["tasks.paraphrase.encoding=siamese", "tasks.paraphrase.head=cosine"]])
def test_a_tuned_threshold_is_part_of_the_saved_model(fit, tmp_path, minbert, head):
    shared = [*head, "tasks.paraphrase.metric=macro_f1"]
    plain, tuned = fit(*shared, output="plain"), fit(*shared, "tasks.paraphrase.tune_threshold=true")
    assert tuned.results["paraphrase"].score > plain.results["paraphrase"].score
    printed = minbert(
        "evaluate", tmp_path / "run", tmp_path / "paraphrase-dev.csv", "--task", "paraphrase", "--json"
    ).out
    assert json.loads(printed)["macro_f1"] == tuned.results["paraphrase"].score


def test_the_courses_overall_score(fit):
    record = fit("evaluation.overall=course")
    sentiment, paraphrase, similarity = (result.score for result in record.results.values())
    assert record.overall == pytest.approx((sentiment + paraphrase + (similarity + 1) / 2) / 3)
