"""The output folder: what is kept, what is replaced, and which changes are noticed."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from support import tiny
from support.workers import run_training
from transformers import PreTrainedTokenizerBase

from minbert_hf import MinBertError, MinBertModel, Predictor, Recipe, train

OWN_FILES = [
    *("checkpoints/notes.txt", "checkpoints/step-best.safetensors", "checkpoints/step-000000003.safetensors"),
    *("logs/mine.log", "logs/minbert/events.out.tfevents.mine", "model.onnx", "plots/confusion-mine.png"),
    ".partial-notes/keep.txt",
]


def tasks_in(folder):
    return list(Predictor.from_pretrained(folder).tasks)


@pytest.mark.parametrize("overwrite", [False, True])
def test_only_what_a_run_wrote_is_deleted(fit, tmp_path, overwrite):
    fit("trackers=tensorboard")
    (first_log,) = (tmp_path / "run/logs/minbert").iterdir()
    for name in OWN_FILES:
        (tmp_path / "run" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "run" / name).write_text("mine")
    fit("trackers=tensorboard", overwrite=overwrite)
    assert {name for name, content in tiny.contents(tmp_path / "run").items() if content == b"mine"} == set(OWN_FILES)
    assert first_log.exists() != overwrite
    assert len(list(first_log.parent.iterdir())) == 2


def test_a_file_among_a_stopped_runs_checkpoints_is_kept(fit, stopping, tmp_path):
    with stopping(3):
        fit()
    (tmp_path / "run/checkpoints/step-best.safetensors").write_text("mine")
    fit()
    assert tiny.contents(tmp_path / "run/checkpoints") == {"step-best.safetensors": b"mine"}


def test_a_replacement_that_fails_leaves_the_old_run_as_it_was(fit, tmp_path):
    fit()
    before = tiny.contents(tmp_path / "run")
    with pytest.raises(MinBertError, match="not finite"):
        fit("optimizer.lr=1e30", "trackers=tensorboard", overwrite=True)
    assert tiny.contents(tmp_path / "run") == before


def test_a_stopped_replacement_goes_on_while_the_old_model_stays(fit, stopping, tmp_path):
    old = fit()
    with stopping(8):
        fit("tasks.paraphrase=null", overwrite=True)
    assert fit() == old
    assert tasks_in(tmp_path / "run") == ["sentiment", "paraphrase", "similarity"]
    fit("tasks.paraphrase=null")
    fit("tasks.paraphrase=null", output="fresh")
    replaced, fresh = (tiny.contents(tmp_path / name) for name in ("run", "fresh"))
    assert replaced.keys() == fresh.keys()
    assert replaced["model.safetensors"] == fresh["model.safetensors"]


def test_a_kill_while_the_models_change_places_is_made_good(fit, recipe_file, tmp_path):
    fit()
    trap = (0, signal.SIGKILL, "minbert_hf.training.run_folder.remove_files", 2)  # the first is for the checkpoints
    codes, _ = run_training(recipe_file, tmp_path / "run", "tasks.paraphrase=null", "--overwrite", trap=trap)
    assert codes == [-signal.SIGKILL]
    assert list(fit("tasks.paraphrase=null").results) == tasks_in(tmp_path / "run") == ["sentiment", "similarity"]
    assert not (tmp_path / "run/.replacement").exists()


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


def test_a_licence_is_checked_before_training(fit, tmp_path):
    with pytest.raises(MinBertError, match=r"Did you mean 'apache-2\.0'"):
        fit("license=Apache 2.0")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("first", [[], ["license=mit", "notes=Old note."]])
def test_a_finished_runs_card_follows_its_licence_and_keeps_the_authors_words(fit, tmp_path, first):
    last, card = (
        ["license=apache-2.0", "notes=New note.", "tasks.sentiment.train.credit=Our shop"],
        tmp_path / "run/README.md",
    )
    fit(*first)
    card.write_text(card.read_text().replace("## Usage", "My own words.\n\n## Usage"))
    fit(*last)
    fit(*last, output="fresh")
    updated, fresh = ModelCard.load(card), ModelCard.load(tmp_path / "fresh/README.md")
    assert updated.data.license == Recipe.load(tmp_path / "run/recipe.yaml").license == "apache-2.0"
    assert updated.text == fresh.text.replace("## Usage", "My own words.\n\n## Usage")


def test_a_recipes_dropout_is_not_saved_with_the_model(fit, tmp_path):
    fit("dropout=0", output="first")
    assert MinBertModel.from_pretrained(tmp_path / "first").config.hidden_dropout_prob == 0.1
    assert fit(f"backbone={tmp_path / 'first'}", "objectives.views={loss: simcse, rows: 16}").finished


def test_a_disk_that_fills_under_the_tokenizer_ends_in_one_line(minbert, recipe_file, tmp_path, monkeypatch):
    def fill_up(*_, **__):
        raise Exception("No space left on device (os error 28)")  # as the tokenizers library reports it

    monkeypatch.setattr(PreTrainedTokenizerBase, "save_pretrained", fill_up)
    result = minbert("train", recipe_file, "--output", tmp_path / "run")
    assert result.err.splitlines()[-1] == f"Error: Cannot write to {tmp_path / 'run'}: No space left on device."


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mapped files")
def test_no_file_is_replaced_while_it_is_mapped(fit, monkeypatch):
    """Windows refuses that."""
    replace = os.replace

    def as_on_windows(source, target):
        assert str(target) not in Path("/proc/self/maps").read_text()
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    for overwrite in (False, True):
        assert fit("tasks.paraphrase.tune_threshold=true", overwrite=overwrite).results["paraphrase"].threshold
