"""The cache saves work, and changes no result even if it is damaged or read-only."""

import numpy as np
import pytest
from support import tiny
from support.workers import fresh_python

from minbert_hf import MinBertError, Predictor
from minbert_hf.data import cache
from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.data.rows import Rows
from minbert_hf.model.tokenization import RowTokenizer


def zero_some_bytes(path):
    content = bytearray(path.read_bytes())
    content[-200:-100] = bytes(len(content[-200:-100]))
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


def test_cached_rows_train_the_same_model_without_being_tokenised_again(fit, tmp_path, monkeypatch):
    fit(output="plain")
    monkeypatch.setattr(cache, "FEWEST_ROWS", 40)  # the training sets, and not the dev sets
    monkeypatch.setattr("minbert_hf.training.preparation.readability.SAMPLED_ROWS", 10)
    sizes, tokenize = [], RowTokenizer.__call__
    monkeypatch.setattr(RowTokenizer, "__call__", lambda *a: sizes.append(len(a[1])) or tokenize(*a))
    for output, overrides, tokenised in [("cold", [], 3), ("warm", [], 0), ("shorter", ["max_length=8"], 3)]:
        sizes.clear()
        fit(*overrides, output=output)
        assert sum(size >= 40 for size in sizes) == tokenised
    plain, warm = (Predictor.from_pretrained(tmp_path / name).embed(tiny.TEXTS) for name in ("plain", "warm"))
    assert np.array_equal(plain, warm)


def test_a_damaged_or_unwritable_cache_is_computed_again(tmp_path, monkeypatch):
    rows = Rows.of([(noun,) for noun in tiny.NOUNS], 1)
    plain = fingerprints(rows)
    monkeypatch.setattr(cache, "FEWEST_ROWS", 1)
    monkeypatch.setattr(cache, "cached_assets_path", lambda *_: tmp_path)
    fingerprints(rows)
    (path,) = tmp_path.rglob("*.npy")
    whole = path.read_bytes()
    for damaged in (b"", b"half", whole[:-3], whole[:20] + bytes(50) + whole[70:]):
        path.write_bytes(damaged)
        assert np.array_equal(fingerprints(rows), plain)
        assert path.read_bytes() == whole
    monkeypatch.setattr(cache, "cached_assets_path", lambda *_: tmp_path / "missing")
    assert np.array_equal(fingerprints(rows), plain)
