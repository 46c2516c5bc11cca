"""A small table's model learns from every row, and is scored and calibrated on rows that a model had not seen."""

import signal

import numpy as np
import pandas as pd
import pytest
import torch
from support import small, tickets
from support.runs import assert_same_run, weights
from support.workers import run_training

from minbert_hf import MinBertError, Predictor, Recipe, evaluate, train
from minbert_hf.data import corpus
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.training.preparation.prepare import prepare
from minbert_hf.training.step import Stepper

CPU = torch.device("cpu")


def test_each_row_is_scored_once_by_a_fold_that_lacks_it_and_all_its_copies(backbones):
    rows = small.frame()
    copies = rows.head(20).assign(text=rows.text.head(20).str.upper())
    prepared = prepare(small.recipe(backbones["bert"], pd.concat([rows, copies])), CPU)
    scored = [[text.lower() for (text,) in fold.dev["label"].rows] for fold in prepared.folds]
    assert sorted(text for fold in scored for text in fold) == sorted([*rows.text, *rows.text.head(20)])
    for fold, own in zip(prepared.folds, scored, strict=True):
        assert {text.lower() for (text,) in fold.training[0].examples.rows} == set(rows.text) - set(own)


def test_folds_end_when_enough_rows_are_scored(backbones, monkeypatch):
    monkeypatch.setattr(corpus, "ENOUGH_SCORED_ROWS", 30)
    assert len(prepare(small.recipe(backbones["bert"]), CPU).folds) == 2


def test_the_model_has_seen_every_row_and_its_score_is_not_from_those(backbones, tmp_path):
    labels = np.random.default_rng(0).choice(["x", "y", "z"], 60)  # which can only be learnt by heart
    rows = small.frame().assign(label=labels)
    recipe = small.recipe(backbones["bert"], rows, epochs=40, dropout=0, freeze="nothing", optimizer={"lr": 1e-2})
    result = train(recipe, tmp_path / "run").results["label"]
    by_heart = evaluate(tmp_path / "run", rows)
    assert (by_heart["seen"], result.rows) == (60, 60)
    assert by_heart["accuracy"] > 0.85 > 0.6 > result.score
    assert result.interval[0] < result.score < result.interval[1]
    answers = Predictor.from_pretrained(tmp_path / "run").predict("label", [text[::-1] for text in rows.text])
    assert np.mean([one["score"] for one in answers]) < 0.6
    assert not (tmp_path / "run/checkpoints").exists()


@pytest.mark.parametrize("rows", [4, 5, 7])
def test_a_handful_of_rows_and_a_class_of_one(backbones, tmp_path, rows):
    table = small.frame(rows=rows).assign(label=["rare", *["usual"] * (rows - 1)])
    assert 2 <= train(small.recipe(backbones["bert"], table), tmp_path / "run").results["label"].rows < rows


@pytest.mark.parametrize("steps_made", [2, 8, 22])
def test_a_stop_in_a_fold_or_after_them_changes_nothing(backbones, tmp_path, monkeypatch, steps_made):
    recipe = Recipe.load(small.ticket_recipe(tmp_path, backbones["bert"], epochs=2, batch_size=10))
    calls, call = [], Stepper.__call__

    def counted(self, state):
        call(self, state)
        calls.append(None)
        if len(calls) == stop_after:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Stepper, "__call__", counted)
    stop_after = None
    train(recipe, tmp_path / "unbroken")
    unbroken_steps = len(calls)
    stop_after = unbroken_steps + steps_made
    with pytest.raises(KeyboardInterrupt):
        train(recipe, tmp_path / "stopped")
    train(Recipe.load(tmp_path / "stopped/recipe.yaml"), tmp_path / "stopped")
    assert len(calls) == 2 * unbroken_steps
    torch.testing.assert_close(weights(tmp_path / "stopped"), weights(tmp_path / "unbroken"), atol=0, rtol=0)
    assert train(recipe, tmp_path / "stopped").results == RunRecord.read(tmp_path / "unbroken").results


def test_two_processes_equal_one(backbones, models, tmp_path):
    recipe = small.ticket_recipe(tmp_path, backbones["bert"], most_words=30, epochs=1, batch_size=10, max_length=24)
    overrides = ["dropout=0", "tasks.mood.long_texts=windows", "objectives.m={loss: mlm}", "optimizer.pcgrad=true"]
    for count in (1, 2):
        codes, logs = run_training(recipe, tmp_path / f"on{count}", *overrides, processes=count)
        assert codes == [0] * count, logs
    torch.testing.assert_close(weights(tmp_path / "on2"), weights(tmp_path / "on1"), atol=1e-3, rtol=0)


def test_a_teacher_and_a_frozen_encoder_go_with_folds(backbones, ticket_models, tmp_path):
    teacher = {"teacher": str(ticket_models["roberta"]), "tasks": ["mood", "topics"]}
    file = small.ticket_recipe(tmp_path, backbones["bert"], epochs=1, freeze="encoder", distillation=teacher)
    for name in ("first", "second"):
        assert list(train(Recipe.load(file), tmp_path / name).results) == tickets.TASKS
    assert_same_run(tmp_path / "second", tmp_path / "first")


def test_a_head_that_trains_on_is_scored_only_on_rows_that_are_new_to_it(backbones, tmp_path):
    old, new = small.frame(), small.frame(rows=18, seed=9)
    train(small.recipe(backbones["bert"], old, epochs=1), tmp_path / "old")
    folds = prepare(small.recipe(tmp_path / "old", pd.concat([old, new])), CPU).folds
    assert {text for fold in folds for (text,) in fold.dev["label"].rows} == set(new.text)
    only_a_new_class = prepare(small.recipe(tmp_path / "old", pd.concat([old, new.assign(label="odd")])), CPU)
    assert only_a_new_class.recipe.tasks["label"].calibrate is False


def test_folds_and_dev_rows_exclude_each_other(recipe_file):
    with pytest.raises(MinBertError, match="takes the place of `dev`"):
        Recipe.load(recipe_file, ["evaluation.folds=3"])
