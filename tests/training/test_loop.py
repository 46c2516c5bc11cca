"""The loop in one process: what it learns and keeps."""

import json

import numpy as np
import pytest
import torch
from support.runs import weights

from minbert_hf import Recipe
from minbert_hf.training.validation import Validator


def test_training_learns_and_the_folder_scores_as_recorded(fit, tmp_path, minbert):
    record = fit(
        "epochs=20", "dropout=0", "optimizer.lr=1e-2", "freeze=nothing", "evaluation.train_rows=20", "evaluation.rows=5"
    )
    assert record.results["sentiment"].score > 0.9
    assert all(record.history[-1].losses[task] < record.history[0].losses[task] for task in record.results)
    assert [point.epochs["sentiment"] for point in record.history] == [10, 20]
    assert record.history[-1].train.keys() == record.results.keys()
    assert record.overall == pytest.approx(np.mean([result.score for result in record.results.values()]))
    for task, scores in json.loads((tmp_path / "run/metrics.json").read_text())["tasks"].items():
        printed = minbert("evaluate", tmp_path / "run", tmp_path / f"{task}-dev.csv", "--task", task, "--json").out
        summary = json.loads(printed)
        assert all(low <= summary[name] <= high for name, (low, high) in summary.pop("intervals_95").items())
        assert summary.pop("unseen") == pytest.approx(scores, abs=1e-5)
        assert summary == pytest.approx({**scores, "rows": 13, "skipped": 0, "seen": 0}, abs=1e-5)
    assert Recipe.load(tmp_path / "run/recipe.yaml").epochs == 20
    assert (tmp_path / "run/model.safetensors").stat().st_mode == (tmp_path / "run/config.json").stat().st_mode


def test_the_best_model_is_kept_and_not_the_last(fit, tmp_path, monkeypatch):
    seen, means = [], iter([0.9, 0.9, 0.5, 0.0])

    def overall(self, scores):
        seen.append({name: tensor.clone() for name, tensor in self.predictor.model.state_dict().items()})
        return next(means)

    monkeypatch.setattr(Validator, "overall", overall)
    assert fit("evaluation.times=3").best.step == 12
    torch.testing.assert_close(weights(tmp_path / "run"), seen[1], atol=0, rtol=0)
    torch.testing.assert_close(seen[3], seen[1], atol=0, rtol=0)


def test_tensorboard_gets_the_scores(fit, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    record = fit("trackers=tensorboard")
    logged = EventAccumulator(str(tmp_path / "run/logs/minbert")).Reload().Scalars("dev/sentiment")
    assert [event.value for event in logged] == pytest.approx([point.dev["sentiment"] for point in record.history])
