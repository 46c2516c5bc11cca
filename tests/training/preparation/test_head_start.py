"""Heads that start from the rows, and wider margins for rare classes, against their formulas."""

import numpy as np
import pandas as pd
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


@pytest.mark.parametrize(("prefix", "share_found"), [("", 1), ("Q", 0)])
def test_the_names_of_many_classes_count_as_rows_if_they_are_words(backbones, prefix, share_found):
    """The rows' own words say nothing of their class."""
    words = tiny.NOUNS[:8]
    labels = [f"{prefix}{number}" for number in range(8)] if prefix else [f"the_{word}" for word in words]
    rows = pd.DataFrame([(f"a {word} " * 9 + "okay", label) for word in tiny.NOUNS[8:] for label in labels])
    rows = rows.set_axis(["text", "label"], axis=1).assign(text=lambda rows: rows.text + " " + rows.index.astype(str))
    answers = untrained(backbones["bert"], rows).predict("label", [f"the {word}" for word in words])
    found = np.mean([answer["label"] == label for answer, label in zip(answers, labels, strict=True)])
    assert found == pytest.approx(share_found, abs=0.4)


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
