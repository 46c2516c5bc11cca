"""A teacher's reading, and which teachers are refused."""

import numpy as np
import pytest
import torch
from support.steps import stream

from minbert_hf import MinBertError, Predictor, Recipe
from minbert_hf.training.preparation.prepare import prepare


def test_a_teacher_reads_each_row_once(setup, models, monkeypatch):
    setup(f"distillation.teacher={models['siamese']}")
    monkeypatch.setattr(Predictor, "logits", lambda *_: pytest.fail("the teacher ran again"))
    assert np.isfinite(
        stream(setup(f"distillation.teacher={models['siamese']}", "seed=5"), "paraphrase.train").teacher.logits
    ).all()


def test_a_teacher_reads_in_the_launchers_precision(recipe_file, model, tmp_path, monkeypatch):
    formats, logits = set(), Predictor.logits_all
    monkeypatch.setattr("minbert_hf.data.cache.cached_assets_path", lambda *_: tmp_path / "no cache")
    monkeypatch.setattr(Predictor, "logits_all", lambda *a: formats.add(torch.get_autocast_dtype("cpu")) or logits(*a))
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
    prepare(Recipe.load(recipe_file, ["precision=auto", f"distillation.teacher={model}"]), torch.device("cpu"))
    assert formats == {torch.float16}


def test_a_teacher_with_other_classes_or_none_is_refused(setup, model):
    labels = "tasks.sentiment.labels=[good, fine, bad]"
    with pytest.raises(MinBertError, match="no task 'sentiment' with the same"):
        setup(f"distillation.teacher={model}", labels)
    with pytest.raises(MinBertError, match="Train it first"):
        setup("distillation.teacher=./runs/absent")
    with pytest.raises(MinBertError, match="needs a teacher"):
        setup(labels, "tasks.sentiment.train.labelled=false")
