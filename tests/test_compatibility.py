"""What users stored opens whole. A folder under `stored/` is never changed; a new format gets a new one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from minbert_hf import Predictor, Recipe, train

STORED = sorted(Path(__file__).with_name("stored").glob("format-*"))


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return json.loads(Path("expected.json").read_text())


def assert_answers(folder, expected, inputs, tolerance):
    predictor = Predictor.from_pretrained(folder, device="cpu")
    assert list(predictor.tasks) == list(expected)
    for name, task in predictor.tasks.items():
        rows = inputs if task.pair else [first for first, _ in inputs]
        assert predictor.logits(name, rows) == pytest.approx(np.array(expected[name]), abs=tolerance)


def test_a_stored_model_gives_its_old_answers(stored):
    assert_answers("run", stored["stopped"], stored["inputs"], 1e-5)


def test_a_stored_onnx_export_gives_its_old_answers():
    folder = Path(__file__).with_name("stored") / "onnx-1"
    expected = json.loads((folder / "expected.json").read_text())
    assert_answers(folder / "int8", expected["answers"], expected["inputs"], 5e-3)  # CPUs may round a level apart


def test_a_stored_recipe_and_checkpoint_continue_to_the_old_result(stored, caplog, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # as on the CPU that stored it, which had no bf16
    caplog.set_level("INFO", "minbert_hf")
    train(Recipe.load("run/recipe.yaml"), "run")
    assert "Continuing from step 6 " in caplog.text
    assert_answers("run", stored["finished"], stored["inputs"], 1e-3)
