"""A damaged or read-only cache changes no result."""

import pytest
from support.workers import fresh_python

from minbert_hf import MinBertError
from minbert_hf.data import cache


def zero_some_bytes(path):
    content = bytearray(path.read_bytes())
    content[-200:-100] = bytes(100)
    path.write_bytes(content)


def test_an_entry_with_zeroed_bytes_is_made_again(fit, model, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "FEWEST_ROWS", 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path / "cache"), raising=False)
    fit(f"distillation.teacher={model}", output="first")
    entries = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert {path.relative_to(tmp_path).parts[2] for path in entries} == {"prepared", "teachers"}
    for path in entries:
        zero_some_bytes(path)
    fit(f"distillation.teacher={model}", output="second")
    assert (tmp_path / "first/model.safetensors").read_bytes() == (tmp_path / "second/model.safetensors").read_bytes()


def test_a_checkpoint_with_zeroed_bytes_is_refused(fit, stopping, tmp_path):
    with stopping(3):
        fit()
    zero_some_bytes(tmp_path / "run/checkpoints/step-000000003.safetensors")
    with pytest.raises(MinBertError, match="is damaged"):
        fit()


COMMANDS = """
import sys
from minbert_hf.cli import app
recipe, folder, teacher, rows = sys.argv[1:]
app(["train", recipe, "--output", folder, f"distillation.teacher={teacher}"], standalone_mode=False)
app(["evaluate", folder, rows, "--task", "sentiment"], standalone_mode=False)
"""


def test_training_and_evaluating_need_no_writable_cache(recipe_file, model, tmp_path):
    home = recipe_file / "home"  # within a file, so that not even root can write there
    environment = {"HF_HOME": str(home), "HF_ASSETS_CACHE": str(home / "assets")}
    arguments = recipe_file, tmp_path / "run", model, tmp_path / "sentiment-dev.csv"
    assert "The run trained on none" in fresh_python("-c", COMMANDS, *arguments, environment=environment).stdout
