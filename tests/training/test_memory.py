"""Batches that are too large for the memory."""

import pytest
import torch
from support.steps import gradient_of_step

from minbert_hf import MinBertConfig, MinBertError, MinBertModel, Recipe
from minbert_hf.training.memory import tokens_at_once
from minbert_hf.training.step import Stepper

MIXED = ["sampling=mixed", "batch_size=40", "objectives={r: {loss: ranking}, c: {loss: cosent}, m: {loss: mlm}}"]


def test_a_batch_that_is_split_has_the_same_gradient(setup, encoder_calls):
    whole = gradient_of_step(setup(*MIXED))
    (texts,) = encoder_calls
    encoder_calls.clear()
    split = gradient_of_step(setup(*MIXED, "tokens_at_once=100"))
    assert max(encoder_calls) < texts
    torch.testing.assert_close(split, whole, atol=1e-5, rtol=1e-4)


def test_a_split_batch_keeps_the_activations_of_one_part(setup):
    def kept_bytes(*overrides):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda one: sizes.append(one.nbytes) or one, lambda one: one):
            gradient_of_step(setup("batch_size=48", *overrides))
        return sum(sizes)

    assert kept_bytes("tokens_at_once=64") < kept_bytes() / 3


def test_a_part_is_recomputed_with_the_dropout_that_it_had(setup, monkeypatch):
    stepper, outputs = setup("dropout=0.3", "tokens_at_once=40"), {}
    stepper.model.bert.encoder.layer[0].register_forward_hook(
        lambda _, inputs, output: outputs.setdefault(inputs[1].keys.row_of_slot.data_ptr(), []).append(output.detach())
    )
    gradient_of_step(stepper)
    repeated = [pair for pair in outputs.values() if len(pair) == 2]
    assert len(repeated) == len(outputs) - 1 > 0
    assert all(torch.equal(*pair) for pair in repeated)


def test_the_default_limit_follows_the_model():
    recipe, cpu = Recipe(tasks={"one": {"train": "rows.csv"}}), torch.device("cpu")
    base = tokens_at_once(recipe, MinBertConfig(), 110_000_000, cpu)
    assert 32 * 256 < base < 32 * 512
    assert tokens_at_once(recipe, MinBertConfig(num_hidden_layers=6), 66_000_000, cpu) == pytest.approx(2 * base, abs=2)


@pytest.mark.parametrize("where", ["step", "evaluation"])
def test_running_out_of_memory_ends_with_advice_that_works(fit, monkeypatch, where):
    def fail(*_):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patch, pytest.raises(MinBertError, match=r"out of memory.*tokens_at_once=1024"):
        patch.setattr(*((Stepper, "_backward") if where == "step" else (MinBertModel, "vectors")), fail)
        fit()
    assert fit("tokens_at_once=1024").finished
