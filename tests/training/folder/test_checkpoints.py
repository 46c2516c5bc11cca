"""When checkpoints are written, and what a failed write leaves."""

import errno

import pytest

from minbert_hf import MinBertError, Predictor
from minbert_hf.training.folder import checkpoints
from minbert_hf.training.step import Stepper
from minbert_hf.training.validation import Validator


@pytest.mark.parametrize(
    "saver", ["minbert_hf.training.folder.checkpoints.save_file", "transformers.modeling_utils.safe_save_file"]
)
def test_a_full_disk_leaves_the_last_checkpoint_and_the_best_model(fit, tmp_path, monkeypatch, saver):
    overrides, save, calls = ["checkpoint.every_steps=3", "evaluation.every_steps=4"], checkpoints.save_file, []
    monkeypatch.setattr(Validator, "overall", lambda self, scores: sum(scores.values()) + 10 * len(calls))

    def fill_up(tensors, path, metadata):
        calls.append(path)
        save(tensors, path, metadata)
        if len(calls) == 3:
            with open(path, "r+b") as file:  # noqa: PTH123
                file.truncate(100)
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(saver, fill_up)
    with pytest.raises(MinBertError, match="No space left"):
        fit(*overrides)
    assert checkpoints.Checkpoints(tmp_path / "run/checkpoints").latest().state.step in (6, 9)
    assert Predictor.from_pretrained(tmp_path / "run").predict("sentiment", ["a film"])
    assert not list(tmp_path.rglob(".partial-*"))
    assert fit(*overrides).finished


def test_checkpoints_come_by_time_and_are_bounded(fit, tmp_path, monkeypatch):
    kept, step = [], Stepper.__call__

    def watch(self, state):
        kept.append([int(path.stem[5:]) for path in sorted(tmp_path.glob("run/checkpoints/step-*"))])
        step(self, state)

    monkeypatch.setattr(Stepper, "__call__", watch)
    fit("checkpoint.every_minutes=1e-9", "checkpoint.keep=3")
    assert kept[:6] == [[], [1], [1, 2], [1, 2, 3], [2, 3, 4], [3, 4, 5]]
    assert not (tmp_path / "run/checkpoints").exists()
