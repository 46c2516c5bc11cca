"""A run goes on after any interruption, and only if nothing has changed."""

import json
import shutil
import signal

import pytest
import torch
from support import tiny
from support.runs import OBJECTIVES, STEP, assert_same_run, numbers, weights
from support.workers import run_training

from minbert_hf import MinBertError, Predictor, Recipe, train


def test_ten_kills_end_bit_for_bit_like_an_unbroken_run(recipe_file, tmp_path):
    overrides = [
        "checkpoint.every_steps=4",
        "evaluation.every_steps=5",
        "freeze=nothing",
        "loss_weights=balanced",
        OBJECTIVES,
    ]
    moments = [
        ("os.fsync", 1),  # while the run's record is first written
        (STEP, 2),  # before any checkpoint
        ("minbert_hf.training.folder.checkpoints.save_file", 1),  # a checkpoint is written, but not yet in place
        ("transformers.modeling_utils.safe_save_file", 1),  # the same for the best model
        ("os.replace", 12),  # half of the best model's files are in place
        (STEP, 7),
        ("minbert_hf.evaluation.kinds.Scorer.metrics", 2),  # in the middle of an evaluation
        ("minbert_hf.training.folder.checkpoints.save_file", 3),
        ("minbert_hf.training.validation.Validator._result", 2),  # in the final evaluation
        ("minbert_hf.training.folder.run_folder.RunFolder.finish", 1),  # before the checkpoints are removed
    ]
    broken, had_model = tmp_path / "broken", False
    for moment in moments:
        codes, logs = run_training(recipe_file, broken, *overrides, trap=(0, signal.SIGKILL, *moment))
        assert codes == [-signal.SIGKILL], (moment, logs)
        assert len(list(broken.glob("checkpoints/step-*"))) <= 2
        had_model = had_model or (broken / "model.safetensors").exists()
        assert not had_model or Predictor.from_pretrained(broken).predict("sentiment", ["a film"])
    for folder in (broken, tmp_path / "unbroken"):
        assert run_training(recipe_file, folder, *overrides)[0] == [0]
    for name in ("model.safetensors", "metrics.json"):
        assert (broken / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()
    assert numbers(broken) == numbers(tmp_path / "unbroken")
    assert {path.name for path in broken.iterdir()} == {path.name for path in (tmp_path / "unbroken").iterdir()}


@pytest.mark.parametrize(
    ("number", "moment", "step", "overrides"),
    [
        (signal.SIGTERM, (STEP, 5), 5, ["optimizer.pcgrad=true", "sampling=mixed", "precision=fp16"]),
        (signal.SIGINT, (STEP, 12), 12, ["freeze=encoder"]),
        (signal.SIGTERM, ("minbert_hf.evaluation.kinds.Scorer.metrics", 1), 9, ["distillation.teacher=TEACHER"]),
    ],
)
def test_a_signal_saves_first(recipe_file, tmp_path, model, number, moment, step, overrides):
    overrides = [override.replace("TEACHER", str(model)) for override in overrides]
    codes, logs = run_training(recipe_file, tmp_path / "run", *overrides, trap=(0, number, *moment))
    assert codes == [128 + number], logs
    assert f"Continuing from step {step} " in run_training(recipe_file, tmp_path / "run", *overrides)[1][0]
    run_training(recipe_file, tmp_path / "unbroken", *overrides)
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "unbroken"), atol=0, rtol=0)
    assert numbers(tmp_path / "run") == pytest.approx(numbers(tmp_path / "unbroken"), abs=1e-6)


def test_a_run_stopped_on_two_processes_finishes_on_one(recipe_file, tmp_path):
    codes, logs = run_training(
        recipe_file, tmp_path / "run", "dropout=0", processes=2, trap=(1, signal.SIGTERM, STEP, 11)
    )
    assert codes == [128 + signal.SIGTERM] * 2, logs
    # The processes' vote to stop is read a step late.
    assert "Continuing from step 12 " in run_training(recipe_file, tmp_path / "run", "dropout=0")[1][0]
    run_training(recipe_file, tmp_path / "unbroken", "dropout=0")
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
    assert json.loads((tmp_path / "run/metrics.json").read_text())["tasks"]["sentiment"]["rows"] == 13


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("name", ["goood", "Good"])
def test_a_renamed_class_is_a_change(fit, stopping, tmp_path, finished, name):
    with stopping(3):
        fit()
    if finished:
        fit()
    for file in tmp_path.glob("sentiment-*.csv"):
        file.write_text(file.read_text().replace(",good", f",{name}"))
    with pytest.raises(MinBertError, match=rf"classes of sentiment lost \['good'\] and gained \['{name}'\]"):
        fit()


def test_a_project_may_move_but_its_backbone_may_not_change(backbones, model, stopping, tmp_path):
    home, moved = tmp_path / "home", tmp_path / "moved"
    shutil.copytree(backbones["bert"], home / "backbone")
    shutil.copytree(model, home / "teacher")
    with tiny.save_recipe(home, "backbone").open("a") as recipe:
        recipe.write("distillation: {teacher: teacher}\n")
    with stopping(3):
        train(Recipe.load(home / "recipe.yaml"), home / "run")
    home.rename(moved)
    assert train(Recipe.load(moved / "recipe.yaml"), moved / "run").finished
    tiny.save_backbone(moved / "backbone", spread=0.1)
    with pytest.raises(MinBertError, match="the backbone changed"):
        train(Recipe.load(moved / "recipe.yaml"), moved / "run")
