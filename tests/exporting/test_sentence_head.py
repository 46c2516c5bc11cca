"""Heads on the mean of the tokens, as sentence-transformers runs them."""

import re

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from support import small, tickets

from minbert_hf import Predictor, Recipe, export, train

TEXTS = tickets.TEXTS[:4]
TASKS = tickets.TASKS[:3]


@pytest.mark.parametrize("head", [None, "linear", "dense", "mlp"])
def test_each_kind_and_head_gives_the_models_outputs(backbones, tmp_path, monkeypatch, capsys, head):
    tasks = {name: {"pooling": "mean", "head": head} if head else {} for name in TASKS}
    backbone = backbones["roberta" if head == "dense" else "bert"]
    train(Recipe.load(small.ticket_recipe(tmp_path, backbone, tasks=tasks, epochs=1)), tmp_path / "run")
    predictor = Predictor.from_pretrained(tmp_path / "run")
    _, *folders = export(tmp_path / "run", tmp_path / "stock")
    for name, folder in zip(TASKS, folders, strict=True):
        assert not list(folder.glob("*.py"))
        outputs = SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
        np.testing.assert_allclose(outputs, predictor.logits(name, TEXTS), atol=1e-4)

    monkeypatch.chdir(folders[0])
    capsys.readouterr()
    exec(re.search(r"```python\n(.*?)```", (folders[0] / "README.md").read_text(), re.DOTALL)[1], {})
    (answer,) = predictor.predict("mood", predictor.task("mood").shown_examples())
    assert eval(capsys.readouterr().out) == pytest.approx(answer["probabilities"], abs=1e-4)
