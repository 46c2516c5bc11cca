"""What `defaults: auto` and `backbone: auto` choose, and that a run keeps it."""

import logging

import pandas as pd
import pytest
import torch
import yaml
from support import small, tiny

from minbert_hf import Predictor, Recipe, train
from minbert_hf.training.preparation import auto_backbone, choices
from minbert_hf.training.preparation.prepare import prepare

CPU = torch.device("cpu")


def chosen(*arguments, **fields):
    return prepare(small.recipe(*arguments, **fields), CPU).recipe


def shape(recipe):
    task = recipe.tasks["label"]
    return task.pooling, task.head, task.head_start


def test_a_small_table_gets_a_head_that_starts_from_its_rows(backbones, tmp_path):
    train(small.recipe(backbones["bert"]), tmp_path / "run")
    saved = yaml.safe_load((tmp_path / "run/recipe.yaml").read_text())
    expected = {"pooling": "mean", "head": "normalized", "head_start": "from_rows", "long_texts": "windows"}
    assert saved["tasks"]["label"].items() >= (expected | {"logit_adjustment": 0.4, "calibrate": True}).items()
    assert (saved["epochs"], saved["batch_size"], saved["evaluation"]["folds"]) == (8, 16, 3)


def test_only_a_short_run_that_trains_the_encoder_has_its_rate_chosen(backbones):
    rates = [chosen(backbones["bert"], optimizer={}, freeze=part).optimizer.lr for part in ("auto", "encoder")]
    assert rates == [1e-3, None]


def test_a_large_table_keeps_the_plain_head_unless_its_classes_have_few_rows(backbones, monkeypatch):
    monkeypatch.setattr(choices, "SMALL_TABLE", 50)
    assert shape(chosen(backbones["bert"])) == ("mean", "normalized", "from_rows")
    monkeypatch.setattr(choices, "FEW_ROWS_IN_A_CLASS", 10)
    large = chosen(backbones["bert"])
    assert shape(large) == ("cls", "dense", "random")
    assert (large.evaluation.folds, large.batch_size, large.tasks["label"].logit_adjustment) == (0, 32, 0)


def test_what_a_recipe_states_is_kept(backbones):
    task = {"pooling": "mean", "calibrate": False, "dev_fraction": 0.2, "class_weights": "balanced"}
    recipe = chosen(backbones["bert"], task=task, epochs=7, batch_size=5, max_length=20)
    own = recipe.tasks["label"]
    assert shape(recipe) == ("mean", None, "random")
    assert (own.calibrate, own.logit_adjustment, own.long_texts) == (False, None, "cut")
    assert (recipe.epochs, recipe.batch_size, recipe.evaluation.folds) == (7, 5, 0)


def test_plain_defaults_choose_nothing(backbones):
    recipe = small.recipe(backbones["bert"], defaults="plain")
    assert prepare(recipe, CPU).recipe.model_dump(mode="json") == recipe.model_dump(mode="json")


def test_a_stopped_run_keeps_its_choices_when_the_rules_change(backbones, tmp_path, stopping, monkeypatch):
    recipe = small.recipe(backbones["bert"])
    with stopping(3):
        train(recipe, tmp_path / "run")
    monkeypatch.setattr(choices, "SMALL_BATCH", 4)
    assert train(recipe, tmp_path / "run").recipe["batch_size"] == 16


@pytest.mark.parametrize("alike", ["a match", "z match"])
def test_pairs_get_a_cosine_head_where_the_backbones_cosines_tell_their_labels(backbones, tmp_path, alike):
    encoder, texts = small.as_sentence_encoder(backbones["bert"], tmp_path / "encoder"), list(small.frame().text)
    seconds = [text if number % 2 else texts[number - 1] for number, text in enumerate(texts)]
    pairs = pd.DataFrame({"text": texts, "text_pair": seconds, "label": ["other", alike] * 30})
    record = train(small.recipe(encoder, pairs, epochs=0.5), tmp_path / "run")
    assert (record.recipe["tasks"]["label"]["head"], record.overall > 0.7) == ("cosine", True)
    assert Predictor.from_pretrained(tmp_path / "run").predict("label", [("cat", "cat")])[0]["label"] == alike

    assert chosen(backbones["bert"], pairs).tasks["label"].encoding == "joint"
    unrelated = pairs.assign(label=["no", "no", "yes", "yes"] * 15)
    assert chosen(encoder, unrelated).tasks["label"].encoding == "joint"


@pytest.fixture
def stand_ins(backbones, tmp_path, monkeypatch):
    folders = [str(tiny.with_config(backbones["bert"], tmp_path / name)) for name in ("small", "multi", "large", "xlm")]
    monkeypatch.setattr(auto_backbone, "SMALL_BACKBONES", folders[:2])
    monkeypatch.setattr(auto_backbone, "LARGE_BACKBONES", folders[2:])
    return folders


@pytest.mark.parametrize(
    ("is_english", "many", "cpu_limit", "index"),
    [(1, 0, 99, 0), (0, 0, 99, 1), (1, 1, 99, 2), (0, 1, 99, 3), (1, 1, 50, 0)],
)
def test_the_backbone_follows_language_and_size(stand_ins, monkeypatch, caplog, is_english, many, cpu_limit, index):
    monkeypatch.setattr(auto_backbone, "MOST_ROWS_ON_A_CPU", cpu_limit)
    if many:
        monkeypatch.setattr(auto_backbone, "MANY_ROWS", 60)
        monkeypatch.setattr(auto_backbone, "MANY_ROWS_FOR_A_LABEL", 20)
    rows = small.frame()
    with caplog.at_level(logging.INFO, "minbert_hf"):
        recipe = chosen("auto", rows if is_english else rows.assign(text=[text[::-1] for text in rows.text]))
    assert recipe.backbone == stand_ins[index]
    assert f"The texts are {'English' if is_english else 'not only English'}" in caplog.text


def test_a_table_is_trained_without_a_recipe_and_the_saved_one_is_the_same_run(stand_ins, minbert, tmp_path):
    table = small.frame().rename(columns={"text": "Was geschah", "label": "Mood v1.0"}).assign(label="unused")
    table.assign(size=range(60)).to_csv(tmp_path / "rows.csv", index=False)
    command = ["train", tmp_path / "rows.csv", "--output", tmp_path / "run", "epochs=1"]
    assert "--task COLUMN" in minbert(*command).err
    first = minbert(*command, "--task", "Mood v1.0", "--text-column", "Was geschah")
    assert (first.code, "Mood v1.0: rows 60, accuracy" in first.out, "(95%: " in first.out) == (0, True, True)
    assert Recipe.load(tmp_path / "run/recipe.yaml").backbone == stand_ins[0]
    for again in ([*command, "--task", "Mood v1.0"], ["train", tmp_path / "run/recipe.yaml", *command[2:4]]):
        assert (
            "already holds the finished run"
            in minbert(*again, *["--text-column", "Was geschah"] * ("--task" in again)).err
        )
    assert (
        "Did you mean 'Mood v1.0'"
        in minbert(*command, "--overwrite", "--task", "Mood v1", "--text-column", "Was geschah").err
    )
