"""Heads that start from the rows, and wider margins for rare classes, against their formulas."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import small, tiny
from support.steps import approx, loss_of

from minbert_hf import Predictor
from minbert_hf.training.preparation.prepare import prepare


def untrained(backbone, rows, task=None):
    prepared = prepare(small.recipe(backbone, rows, task), torch.device("cpu"))
    return Predictor(prepared.model, prepared.tokenizer)


def test_each_class_starts_at_the_direction_of_its_mean(backbones):
    rows = small.frame(rows=50)
    predictor = untrained(backbones["bert"], rows)
    vectors = torch.from_numpy(predictor.embed(rows.text, normalize=True))
    centred = vectors - vectors.mean(0)
    means = torch.stack([centred[torch.tensor(list(rows.label == name))].mean(0) for name in predictor.task().labels])
    expected = 10 * centred @ F.normalize(means).T
    assert predictor.logits("label", rows.text) == pytest.approx(expected.numpy(), abs=1e-4)


@pytest.mark.parametrize(("pattern", "rows_for_a_name"), [("the_{word}", 2), ("Q{number}", 0)])
def test_the_names_of_many_classes_count_as_rows_if_they_are_words(backbones, pattern, rows_for_a_name):
    words = sorted(tiny.NOUNS[:6])
    labels = [pattern.format(word=word, number=number) for number, word in enumerate(words)]
    rows = small.frame(rows=48).assign(label=labels * 8)
    predictor = untrained(backbones["bert"], rows)
    vectors, names = (predictor.embed(texts, normalize=True) for texts in (rows.text, [f"the {one}" for one in words]))
    centred = vectors - vectors.mean(0)
    sums = centred.reshape(8, 6, -1).sum(0) + rows_for_a_name * (names - names.mean(0))
    expected = 10 * centred @ F.normalize(torch.from_numpy(sums)).numpy().T
    assert predictor.logits("label", rows.text) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "head", [{}, {"encoding": "siamese", "pooling": "mean", "head": "cosine", "head_start": "from_rows"}]
)
def test_a_score_starts_at_the_labels_mean_and_follows_them(backbones, head):
    rows = small.frame("similarity").rename(columns={"score": "label"})
    rows = rows if head else rows.drop(columns="text_pair").assign(label=rows.text.str.contains("cat") * 2.5 + 1.5)
    inputs = list(zip(rows.text, rows.text_pair, strict=True)) if head else rows.text
    scores = untrained(backbones["bert"], rows, {"range": [0, 5], **head}).logits("label", inputs)[:, 0]
    assert scores.mean() == pytest.approx(rows.label.mean(), abs=0.1)
    assert np.mean((scores - rows.label) ** 2) < rows.label.var(ddof=0)


def test_logit_adjustment_adds_the_classes_log_counts_in_training_only(setup, tmp_path):
    rows = small.frame(rows=12).assign(label=["bad"] * 9 + ["fine", "fine", "good"])
    rows.to_csv(tmp_path / "uneven.csv", index=False)
    stepper = setup("tasks.sentiment.train=uneven.csv", "tasks.sentiment.logit_adjustment=0.5")
    logits = torch.from_numpy(Predictor(stepper.model, stepper.tokenizer).logits("sentiment", rows.text))
    expected = F.cross_entropy(logits + 0.5 * torch.tensor([9, 2, 1]).log(), torch.tensor([0] * 9 + [1, 1, 2]))
    assert loss_of(stepper, "sentiment.train", np.arange(12)).item() == approx(expected)
