"""Multiple-negatives ranking against its formula."""

import numpy as np
import torch
from support import tiny
from support.steps import (
    approx,
    in_batch_loss,
    loss_of,
    mean_vectors,
    stream,
)

from minbert_hf.training.objectives.ranking import Ranking


def test_multiple_negatives_ranking_encodes_the_batch_once(setup, stock):
    stepper, calls = setup("objectives.mnr={loss: ranking, tasks: paraphrase, temperature: 0.1}"), []
    stepper.model.bert.embeddings.register_forward_pre_hook(
        lambda _, args: calls.append(len(args[0].packing.outputs.sizes))
    )
    matches = [row[:2] for row in tiny.corpus(48, seed=1)["paraphrase"] if row[2] == "same"]
    firsts, seconds = (
        mean_vectors(stock, stepper.tokenizer(list(side)).input_ids) for side in zip(*matches[:6], strict=True)
    )
    assert loss_of(stepper, "mnr").item() == approx(in_batch_loss(firsts, seconds, 0.1))
    assert (calls, len(stream(stepper, "mnr").lengths)) == ([12], len(matches))


def test_repeated_texts_are_not_negatives():
    scores = torch.randn(4, 4)
    pairs = np.array([[0, 1], [2, 1], [3, 0], [4, 5]])  # row 0 shares a text with rows 1 and 2
    rivals = [[0, 3], [1, 2, 3], [1, 2, 3], [0, 1, 2, 3]]
    expected = sum(scores[row, columns].exp().sum().log() - scores[row, row] for row, columns in enumerate(rivals)) / 4
    ranking = Ranking(None, pairs, None)
    assert ranking.batch_loss(scores, torch.as_tensor(ranking.masked(np.arange(4)))).item() == approx(expected)
