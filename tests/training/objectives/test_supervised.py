"""A head's loss against its formula, under each option."""

from collections import Counter

import numpy as np
import pytest
import torch
from support import tiny
from support.steps import ROWS, approx, loss_of, stream, training_rows

from minbert_hf import MinBertError
from minbert_hf.training.shards import Shard


def test_class_weights(setup, tmp_path):
    rows = [row for n, row in enumerate(tiny.corpus(48, seed=1)["sentiment"]) if n < 7 or row[1] == "good"]
    tiny.write_csv(tmp_path / "skewed.csv", rows)
    stepper = setup("tasks.sentiment.train=skewed.csv", "tasks.sentiment.class_weights=balanced")
    texts, labels = training_rows("sentiment")
    chances = stepper.model(**tiny.tokenize(stepper.tokenizer, list(texts))).logits.softmax(1)
    counts = Counter(label for _, label in rows[1:])
    losses = [-chances[n, n % 3].log() * counts.total() / (3 * counts[label]) for n, label in enumerate(labels)]
    assert loss_of(stepper, "sentiment.train").item() == approx(sum(losses) / 6)


def test_ordinal_smoothing_shares_the_label_with_its_neighbours(setup):
    stepper = setup("tasks.sentiment.labels=[bad, fine, good]", "tasks.sentiment.ordinal_smoothing=0.2")
    texts, _ = training_rows("sentiment")
    logits = stepper.model(**tiny.tokenize(stepper.tokenizer, list(texts))).logits
    targets = torch.tensor([[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0, 0.1, 0.9]] * 2)
    assert loss_of(stepper, "sentiment.train").item() == approx(-(targets * logits.log_softmax(1)).sum(1).mean())
    with pytest.raises(MinBertError, match="needs `labels`, in order"):
        setup("tasks.sentiment.ordinal_smoothing=0.2")


def test_swapped_pairs_come_in_either_order_and_alike_in_every_process(setup):
    stepper = setup("tasks.similarity.swap_pairs=true")
    firsts, seconds, _ = training_rows("similarity")
    orders = [stepper.tokenizer(list(a), list(b)).input_ids for a, b in [(firsts, seconds), (seconds, firsts)]]

    def drawn(owned, seed):
        shard, random = Shard(ROWS, torch.as_tensor(owned), stepper.processes), np.random.default_rng(seed)
        return [ids.tolist() for ids in stream(stepper, "similarity.train").request(stepper.model, shard, random).texts]

    draws = [drawn(ROWS, seed) for seed in range(12)]
    for row in ROWS:
        assert {tuple(draw[row]) for draw in draws} == {tuple(order[row]) for order in orders}
    assert drawn(ROWS[3:], 0) == draws[0][3:]


def test_coarse_labels_feed_a_finer_head(setup, tmp_path):
    tiny.write_csv(tmp_path / "coarse.csv", [["sentence", "sentiment"], ["the cat", 0], ["a dog", 1]])
    stepper = setup("tasks.sentiment.extra.polar={file: coarse.csv, classes: {0: [bad, fine], 1: good}}")
    chances = stepper.model(**tiny.tokenize(stepper.tokenizer, ["the cat", "a dog"])).logits.softmax(1)
    expected = -((chances[0, 0] + chances[0, 1]).log() + chances[1, 2].log()) / 2
    assert loss_of(stepper, "sentiment.extra.polar", np.arange(2)).item() == approx(expected)
