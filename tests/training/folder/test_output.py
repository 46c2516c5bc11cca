"""The output folder: what is kept, and what is replaced."""

import os
import signal
from pathlib import Path

import pytest
from filelock import FileLock
from support import tiny
from support.workers import run_training
from transformers import PreTrainedTokenizerBase

from minbert_hf import MinBertError, Predictor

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
    trap = (
        0,
        signal.SIGKILL,
        "minbert_hf.training.folder.run_folder.remove_files",
        2,
    )  # the first is for the checkpoints
    codes, _ = run_training(recipe_file, tmp_path / "run", "tasks.paraphrase=null", "--overwrite", trap=trap)
    assert codes == [-signal.SIGKILL]
    assert list(fit("tasks.paraphrase=null").results) == tasks_in(tmp_path / "run") == ["sentiment", "similarity"]
    assert not (tmp_path / "run/.replacement").exists()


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


def test_an_earlier_run_is_never_overwritten_unasked(fit, tmp_path):
    first = fit()
    (tmp_path / "run/notes.txt").write_text("mine")
    before = tiny.contents(tmp_path / "run")
    assert fit("checkpoint.keep=5") == first
    with pytest.raises(MinBertError, match=r"optimizer\.lr was null and is now 0\.1; seed was 0 and is now 1\."):
        fit("seed=1", "optimizer.lr=0.1")
    with pytest.raises(MinBertError, match="the backbone has 2"):
        fit("layers=9", overwrite=True)
    with pytest.raises(MinBertError, match="this run starts from"):
        fit(f"backbone={tmp_path / 'run'}", overwrite=True)
    with (tmp_path / "paraphrase-train.csv").open("a") as file:
        file.write("cat,dog,same\n")
    with pytest.raises(MinBertError, match=r"other data: paraphrase\.train \(paraphrase-train\.csv\) changed"):
        fit()
    assert tiny.contents(tmp_path / "run") == before

    assert list(fit("tasks.sentiment=null", overwrite=True).results) == ["paraphrase", "similarity"]
    assert (tmp_path / "run/notes.txt").read_text() == "mine"
    assert not (tmp_path / "run/plots/confusion-sentiment.png").exists()


def test_a_folder_of_other_files_or_of_a_live_run_is_refused(fit, tmp_path):
    with pytest.raises(MinBertError, match="not a run's"):
        fit(output=".", overwrite=True)
    with pytest.raises(MinBertError, match="not a writable folder"):
        fit(output="recipe.yaml/run")
    with FileLock(tmp_path / "run/.lock"), pytest.raises(MinBertError, match="Another run"):
        fit("tasks.sentiment.train=absent.csv")  # refused before any data is read
