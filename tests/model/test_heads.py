"""The papers' heads against their formulas."""

import numpy as np
import pytest
import torch
from support.steps import approx, cos, loss_of, pooled, training_rows

SIAMESE = "{train: TASK-train.csv, encoding: siamese, pooling: pooler, head: linear, features: [first, second]}"


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ([], lambda head, u, v: head.output(torch.cat([u, v], 1))),
        (["head=mlp"], lambda head, u, v: head.output(head.dense(torch.cat([u, v], 1)).clamp(min=0))),
        (
            ["features=[first, second, cosine]"],
            lambda head, u, v: head.output(torch.cat([u, v, cos(u, v)[:, None]], 1)),
        ),
    ],
    ids=["baseline", "linear-relu-linear", "cosine feature"],
)
def test_siamese_heads(setup, stock, options, formula):
    stepper = setup(
        f"tasks.paraphrase={SIAMESE.replace('TASK', 'paraphrase')}", *(f"tasks.paraphrase.{o}" for o in options)
    )
    first, second, labels = training_rows("paraphrase")
    logits = formula(
        stepper.model.heads["task_paraphrase"], *(pooled(stock, stepper, texts) for texts in (first, second))
    )
    expected = np.mean(
        [-row.softmax(0)[int(label == "same")].log().item() for row, label in zip(logits, labels, strict=True)]
    )
    assert loss_of(stepper, "paraphrase.train").item() == approx(expected)


def test_cosine_similarity_with_mse(setup, stock):
    stepper = setup(f"tasks.similarity={SIAMESE.replace('TASK', 'similarity')}", "tasks.similarity.head=cosine")
    first, second, scores = training_rows("similarity")
    predicted = 5 * cos(pooled(stock, stepper, first), pooled(stock, stepper, second))
    assert loss_of(stepper, "similarity.train").item() == approx(((predicted - torch.tensor(scores)) ** 2).mean())


def test_dropout_per_task(setup):
    heads = setup("dropout=0.2", "tasks.sentiment.dropout=0.5").model.heads
    rates = [(head.dropout(torch.ones(200_000)) == 0).float().mean().item() for head in heads.values()]
    assert rates == pytest.approx([0.5, 0.2, 0.2], abs=0.01)
