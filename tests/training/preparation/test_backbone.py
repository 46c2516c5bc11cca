"""From a backbone to the model that is trained."""

import datasets
import pytest
import torch
from support import tiny
from support.runs import weights

from minbert_hf import MinBertError, MinBertModel, Predictor, Recipe, train


def test_a_recipes_dropout_is_not_saved_with_the_model(fit, tmp_path):
    fit("dropout=0", output="first")
    assert MinBertModel.from_pretrained(tmp_path / "first").config.hidden_dropout_prob == 0.1
    assert fit(f"backbone={tmp_path / 'first'}", "objectives.views={loss: simcse, rows: 16}").finished


@pytest.mark.parametrize(
    ("freeze", "moving"),
    [
        ("nothing", ["embeddings", "layer.0", "layer.1"]),
        ("auto", ["layer.0", "layer.1"]),
        (1, ["layer.1"]),
        ("encoder", []),
    ],
)
def test_frozen_parts_stay(fit, tmp_path, backbones, freeze, moving):
    fit(f"freeze={freeze}")
    before, after = (
        MinBertModel.from_pretrained(folder).state_dict() for folder in (backbones["bert"], tmp_path / "run")
    )
    changed = " ".join(name for name in before if not torch.equal(before[name], after[name]))
    assert [part for part in ("embeddings", "layer.0", "layer.1") if part in changed] == moving


def test_layers_and_max_length_shape_the_saved_model(fit, tmp_path):
    fit("layers=1", "max_length=10")
    predictor = Predictor.from_pretrained(tmp_path / "run")
    assert (len(predictor.model.bert.encoder.layer), predictor.max_tokens) == (1, 10)


def own_task(**options):
    rows = [{"text": " ".join(row[:2]), "label": row[2]} for row in tiny.corpus(60, seed=9)["paraphrase"][1:]]
    return {"my task/1.0": {"train": datasets.Dataset.from_list(rows), **options}}


def test_a_new_head_leaves_the_old_answers_unchanged(any_model, tmp_path):
    recipe = Recipe(backbone=str(any_model), tasks=own_task(), epochs=2)
    assert train(recipe, tmp_path) == train(recipe, tmp_path)
    old, new = Predictor.from_pretrained(any_model), Predictor.from_pretrained(tmp_path)
    assert list(new.tasks) == [*old.tasks, "my task/1.0"]
    for name, task in old.tasks.items():
        assert new.predict(name, tiny.inputs_for(task)) == old.predict(name, tiny.inputs_for(task))


def test_training_goes_on_from_a_models_own_heads(models, fit, tmp_path):
    start = models["siamese"]
    fit(f"backbone={start}", "optimizer.lr=1e-7")
    torch.testing.assert_close(weights(tmp_path / "run"), weights(start), atol=1e-5, rtol=0)
    with pytest.raises(MinBertError, match="Give this task a new name"):
        fit(f"backbone={start}", "tasks.sentiment.labels=[good, fine, bad]", output="other")
