"""A notebook's way: DataFrames in, dictionaries out."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_recall_fscore_support
from support import tickets
from support.runs import assert_same_run

import minbert_hf
from minbert_hf import MinBertError, Predictor, Recipe
from minbert_hf.evaluation import calibration


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_a_frame_trains_and_scores_as_its_file_does(backbones, minbert, backend, tmp_path):
    table = tickets.with_gaps(tickets.rows(40, seed=1))
    file = tickets.write_lines(tmp_path / "rows.jsonl", table)
    pd.DataFrame(table).to_parquet(tmp_path / "rows.parquet")
    frame = pd.read_parquet(tmp_path / "rows.parquet", dtype_backend=backend).set_axis(range(80, 0, -2))
    for name, rows in {"file": file, "frame": frame}.items():
        recipe = Recipe(backbone=str(backbones["bert"]), train=rows, tasks=tickets.TASKS, epochs=1, precision="fp32")
        minbert_hf.train(recipe, tmp_path / name)
    assert_same_run(tmp_path / "frame", tmp_path / "file")

    printed = json.loads(minbert("evaluate", tmp_path / "frame", file, "--json").out)
    assert minbert_hf.evaluate(tmp_path / "frame", frame) == printed
    renamed = frame.rename(columns={"mood": "feeling"})
    assert minbert_hf.evaluate(tmp_path / "frame", renamed, "mood", columns={"label": "feeling"}) == printed["mood"]


def test_bad_rows_are_named(model):
    with pytest.raises(MinBertError, match="row 2: the label 'so-so'"):
        minbert_hf.evaluate(model, pd.DataFrame({"text": ["a", "b"], "label": ["good", "so-so"]}))
    with pytest.raises(MinBertError, match="not a list"):
        minbert_hf.evaluate(model, ["a lovely film"])


def test_a_report_has_scores_by_class_confusions_and_confidence_thresholds(ticket_models, tmp_path):
    frame = pd.DataFrame(tickets.rows(90, seed=4))
    frame.loc[:9, "mood"] = "good"  # so that some answers are wrong
    minbert_hf.evaluate(ticket_models["roberta"], frame, "mood", report=tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    answers = pd.DataFrame(Predictor.from_pretrained(ticket_models["roberta"]).predict("mood", frame.text))
    expected = np.transpose(precision_recall_fscore_support(frame.mood, answers.label, average=None, zero_division=0))
    np.testing.assert_allclose([list(scores.values()) for scores in report["by_label"].values()], expected)
    is_right = frame.mood == answers.label
    mistakes = pd.crosstab(frame.mood[~is_right], answers.label[~is_right])
    worst = report["most_confused"][0]
    assert worst["rows"] == mistakes.loc[worst["label"], worst["prediction"]] == mistakes.max(axis=None)
    assert report["by_threshold"][0]["share"] == (answers.score >= 0.5).mean()
    assert (tmp_path / "reliability.png").exists()


def test_calibration_by_hand():
    confidence, is_right = np.array([1.0, 0.9, 0.55, 0.55]), np.array([True, False, True, True])
    assert calibration.calibration_error(confidence, is_right) == pytest.approx((0.45 + 0.45) / 2)
    assert calibration.by_threshold(confidence, is_right)[4] == {"threshold": 0.9, "share": 0.5, "accuracy": 0.5}
