"""What a card says."""

import json
import re

import numpy as np
import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from support.cards import run_card

from minbert_hf import Predictor, Recipe, export, train
from minbert_hf.evaluation.record import RunRecord


def test_the_card_tells_the_runs_own_record(any_model, monkeypatch):
    card, record = ModelCard.load(any_model / "README.md"), RunRecord.read(any_model)
    published = {(result.task_name, result.metric_type): result.metric_value for result in card.data.eval_results}
    measured = {
        (task, name): value for task, result in record.results.items() for name, value in result.metrics.items()
    }
    assert published == pytest.approx(measured, abs=1e-4)
    assert ("similarity", "embedding_pearson") in published
    (widget,) = card.data.widget
    (answer,) = Predictor.from_pretrained(any_model).predict("sentiment", [widget["text"]])
    assert {one["label"]: one["score"] for one in widget["output"]} == pytest.approx(answer["probabilities"], abs=1e-4)
    assert (card.data.base_model, card.data.datasets, card.data.license) == (None, None, None)
    assert "has not chosen a licence" in card.text
    assert f"after these epochs: sentiment {record.best.epochs['sentiment']:.3g}, paraphrase" in card.text
    assert "pip install" not in card.text
    assert str(any_model.parent.parent) not in card.content
    plots = re.findall(r"\]\((plots/.*?)\)", card.text)
    assert len(plots) == 3
    assert all((any_model / plot).is_file() for plot in plots)
    assert run_card(any_model, monkeypatch) == 3


def test_a_users_words_stay_words(recipe_file, tmp_path, monkeypatch):
    words = "<img src=x> | [a](http://b.c) **b** {{ 7*7 }} $x^{$ \"'\\\n```\n---\n# h"
    values = Recipe.load(recipe_file).model_dump()
    task = values["tasks"]["paraphrase"] | {"examples": [(words, "😀\u2028")], "labels": [words, "same"]}
    task["train"] |= {"credit": words, "classes": {"different": [words], "same": ["same"]}}
    train(
        Recipe(**values | {"tasks": {f"../{words}": task | {"dev": None}}, "notes": words, "license": "mit"}),
        tmp_path / "run",
    )
    for folder in [tmp_path / "run", *export(tmp_path / "run", tmp_path / "stock")]:
        assert folder.parent in (tmp_path, tmp_path / "stock")
        card = ModelCard.load(folder / "README.md")
        tokens = MarkdownIt().enable("table").parse(card.text)
        inline = [child for token in tokens for child in token.children or ()]
        assert {child.type for child in inline} <= {"text", "code_inline", "softbreak", "image"}
        assert not {"html_block", "hr"} & {token.type for token in tokens}
        assert sum(token.type == "heading_open" and token.tag == "h1" for token in tokens) == 1
        assert " ".join(words.split()) in "".join(child.content for child in inline)
        assert card.data.license == "mit"
        assert run_card(folder, monkeypatch)
    widget = ModelCard.load(tmp_path / "run/README.md").data.widget[0]
    vectors = Predictor.from_pretrained(tmp_path / "run").embed([words, "😀\u2028"], normalize=True)
    assert (widget["source_sentence"], widget["output"][0]["score"]) == (
        words,
        pytest.approx(np.dot(*vectors), abs=1e-4),
    )
    assert json.loads((tmp_path / "run/config.json").read_text())["tasks"][0]["name"] == f"../{words}"
