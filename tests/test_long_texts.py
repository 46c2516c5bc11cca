"""Texts beyond the model's length are read whole, or their answer says that they were cut."""

import csv

import numpy as np
import pandas as pd
import pytest
from support import small, tiny

from minbert_hf import MinBertError, Predictor, Task, export, train

ROOM = 14  # tokens of a text in one window


@pytest.fixture(scope="module")
def model(backbones, tmp_path_factory):
    """Only the end of each training text tells its class."""
    rows = small.frame(rows=90)
    moved = [" ".join(["the"] * ROOM + text.split()[:1] * 8) + f" {number}" for number, text in enumerate(rows.text)]
    table, folder = rows.assign(text=moved, cut=rows.label), tmp_path_factory.mktemp("long")
    recipe = small.recipe(backbones["bert"], table, max_length=ROOM + 2, dropout=0, optimizer={"lr": 1e-2})
    whole = recipe.tasks["label"].model_copy(update={"long_texts": "windows"})
    recipe.tasks = {"label": whole, "cut": recipe.tasks["label"]}
    scores = {name: result.score for name, result in train(recipe, folder).results.items()}
    assert scores["label"] > 0.9 > 0.5 > scores["cut"]
    return folder


def test_the_logits_are_the_mean_of_the_windows_by_the_tokens_that_each_answers_for(model):
    predictor, words = Predictor.from_pretrained(model), [*tiny.NOUNS, "great", "dull", "okay", "cat"]
    windows = predictor.logits("label", [" ".join(words[:14]), " ".join(words[11:])])
    found = predictor.logits("label", ["", " ".join(words), " ".join(words[:14])])
    assert found[1] == pytest.approx(np.array([12, 8]) / 20 @ windows, abs=1e-5)
    assert found[[0, 2]] == pytest.approx(predictor.logits("label", ["", " ".join(words[:14])]), abs=1e-5)


def test_the_greater_part_of_a_long_text_decides_also_in_an_onnx_export(model, tmp_path):
    text = "lovely " * 40 + "awful " * 500
    (graph,) = export(model, tmp_path / "onnx", "onnx")
    for folder in (model, graph):
        short, long = Predictor.from_pretrained(folder).predict_all(["lovely", text])
        assert (long["label"]["label"], long["cut"]["truncated"]) == ("bad", True)
        assert not any("truncated" in answer for answer in (*short.values(), long["label"]))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_a_pair_that_is_cut_says_so_in_a_table(models, minbert, tmp_path, suffix):
    rows = [["text", "text_pair"], ["cat", "dog"], ["cat " * 99, "dog"], ["cat " * 99, ""]]
    output = tmp_path / f"answers{suffix}"
    file = tiny.write_csv(tmp_path / "rows.csv", rows, quoting=csv.QUOTE_ALL)
    assert minbert("predict", models["bert"], file, "--task", "similarity", "--output", output).code == 0
    table = pd.read_csv(output) if suffix == ".csv" else pd.read_json(output, lines=True)
    assert list(table.problem.fillna("")) == ["", "truncated", "empty"]
    assert list(table.score.notna()) == [True, True, False]


def test_pairs_have_no_windows():
    with pytest.raises(MinBertError, match="needs a task on one text"):
        Task("one", labels=["a", "b"], pair=True, long_texts="windows")
