"""Pieces of a training step, and the formulas that they are held against."""

import numpy as np
import pytest
import torch

from minbert_hf.training.shards import Shard
from minbert_hf.training.state import State
from support import tiny

ROWS = np.arange(6)


def stream(stepper, name):
    return next(stream for stream in stepper.plan.streams if stream.name == name).losses[0].objective


def loss_of(stepper, name, rows=ROWS, seed=0):
    shard, objective = Shard(rows, torch.arange(len(rows)), stepper.processes), stream(stepper, name)
    request = objective.request(stepper.model, shard, np.random.default_rng(seed))
    (vectors,) = stepper.encoder.run(stepper.encoder.plan([[request]]))
    return objective.loss(stepper.model, vectors, request)


def training_rows(task):
    return list(zip(*tiny.corpus(48, seed=1)[task][1:7], strict=True))


def pooled(stock, stepper, texts):
    return stock(**tiny.tokenize(stepper.tokenizer, list(texts))).pooler_output


def mean_vectors(stock, sequences):
    return [stock(torch.tensor(ids)[None].long()).last_hidden_state[0].mean(0) for ids in sequences]


def cos(first, second):
    return (first * second).sum(-1) / first.norm(dim=-1) / second.norm(dim=-1)


def approx(tensor):
    return pytest.approx(torch.as_tensor(tensor).item(), rel=1e-4, abs=1e-5)


def gradient_of_step(stepper, state=None):
    found = {}
    stepper._update = lambda *_: found.update(
        {n: p.grad for n, p in stepper.model.named_parameters() if p.grad is not None}
    )
    stepper(state or State())
    stepper.model.zero_grad()
    return found


def task_gradients(stepper, weights):
    """For each batch of the first step, the gradient of its weighted mean loss."""
    names, parameters = zip(*((n, p) for n, p in stepper.model.named_parameters() if p.requires_grad), strict=True)
    gradients = []
    for batch in stepper.plan.step(0)[0]:
        loss = loss_of(stepper, batch.stream.name, batch.rows)
        parts = torch.autograd.grad(weights(batch, loss.item()) * loss, parameters, materialize_grads=True)
        gradients.append(dict(zip(names, parts, strict=True)))
    return gradients


def in_batch_loss(firsts, seconds, temperature):
    terms = [[(cos(first, second) / temperature).double().exp() for second in seconds] for first in firsts]
    return sum(-(row[n] / sum(row)).log() for n, row in enumerate(terms)) / len(terms)
