"""One step: weights of the losses, accumulation, clipping, and ways of saving work."""

import math

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import tiny
from support.runs import weights
from support.steps import (
    gradient_of_step,
    task_gradients,
)

from minbert_hf import MinBertError
from minbert_hf.model.encoder import SelfAttention
from minbert_hf.model.kinds import Classification
from minbert_hf.training.state import State


def test_compiled_blocks_train_the_same_weights(fit, tmp_path):
    shared = ["dropout=0", "epochs=0.5", "evaluation.times=1"]
    fit(*shared, output="eager")
    torch._dynamo.utils.counters.clear()
    fit(*shared, "compile=true", output="compiled")
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]
    eager, compiled = (load_file(tmp_path / name / "model.safetensors") for name in ("eager", "compiled"))
    torch.testing.assert_close(compiled, eager, atol=1e-4, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_gradual_freezing_stays_within_the_compilers_limit(fit, tmp_path, monkeypatch, precision):
    deep = tiny.save_backbone(tmp_path / "deep", layers=4)
    compile_module = torch.nn.Module.compile
    monkeypatch.setattr(
        torch.nn.Module, "compile", lambda self, **options: compile_module(self, backend="eager", **options)
    )
    torch._dynamo.reset()
    with torch._dynamo.config.patch(recompile_limit=8, fail_on_recompile_limit_hit=True):  # 8 is the default
        record = fit(
            f"backbone={deep}", "compile=true", "gradual_freeze=0.75", f"precision={precision}", "batch_size=47"
        )
    torch._dynamo.reset()
    assert record.finished


def test_accumulation_equals_a_larger_batch(fit, tmp_path):
    shared = ["dropout=0", "tasks.paraphrase=null", "tasks.similarity=null", "epochs=1.9"]
    fit(*shared, "batch_size=12", output="large")
    fit(*shared, "batch_size=4", "gradient_accumulation=3", output="small")
    torch.testing.assert_close(weights(tmp_path / "small"), weights(tmp_path / "large"), atol=1e-5, rtol=0)


def test_activation_checkpointing_recomputes_each_layer_and_changes_no_weight(fit, tmp_path, monkeypatch):
    passes, forward = [], SelfAttention.forward
    monkeypatch.setattr(SelfAttention, "forward", lambda self, *a: passes.append(self.training) or forward(self, *a))
    steps = fit(output="plain").steps
    assert sum(passes) == steps * tiny.SIZES["num_hidden_layers"]
    passes.clear()
    fit("activation_checkpointing=true", output="recomputed")
    assert sum(passes) == 2 * steps * tiny.SIZES["num_hidden_layers"]
    torch.testing.assert_close(weights(tmp_path / "recomputed"), weights(tmp_path / "plain"), atol=1e-6, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_non_finite_loss_stops_the_run_and_reaches_no_weights(fit, tmp_path, monkeypatch, precision):
    loss, calls = Classification.loss, []

    def spoil(*arguments, **options):
        calls.append(None)
        return loss(*arguments, **options) * (torch.nan if len(calls) == 8 else 1)

    monkeypatch.setattr(Classification, "loss", spoil)
    with pytest.raises(MinBertError, match="loss of paraphrase is not finite at step 11"):
        fit("checkpoint.every_steps=1", f"precision={precision}")
    saved = [load_file(path) for path in (tmp_path / "run").rglob("*.safetensors")]
    assert len(saved) == 3
    assert all(tensor.isfinite().all() for tensors in saved for tensor in tensors.values())


def test_clipping(setup):
    stepper, norms = setup("optimizer.clip_norm=0.01"), []
    stepper.optimizer.register_step_pre_hook(
        lambda *_: norms.append(math.hypot(*(p.grad.norm() for p in stepper.parameters if p.grad is not None)))
    )
    stepper(State())
    assert norms == pytest.approx([0.01], rel=1e-3)


@pytest.mark.parametrize("rule", ["rows", "summed", "balanced"])
def test_loss_weights(setup, tmp_path, rule):
    tiny.write_csv(tmp_path / "few.csv", tiny.corpus(24, seed=3)["similarity"])
    stepper = setup(
        "sampling=mixed",
        "batch_size=10",
        f"loss_weights={rule}",
        "tasks.sentiment.weight=0.5",
        "tasks.similarity.train=few.csv",
    )

    def weight(batch, loss):
        by_rule = {
            "rows": [0.4, 0.4, 0.2],
            "summed": [1, 1, 1],
            "balanced": np.sqrt(120 / np.array([48, 48, 24])) / loss,
        }
        index = stepper.plan.streams.index(batch.stream)
        return by_rule[rule][index] * [0.5, 1, 1][index]

    expected = task_gradients(stepper, weight)
    for name, gradient in gradient_of_step(stepper).items():
        torch.testing.assert_close(gradient, sum(task[name] for task in expected), atol=1e-5, rtol=1e-4)


def test_balanced_weights_use_the_mean_loss_so_far(setup):
    stepper, state = setup("loss_weights=balanced", "tasks.paraphrase=null", "tasks.similarity=null"), State()
    state.overall.add("sentiment", 7.0, rows=24)
    (expected,) = task_gradients(stepper, lambda _, loss: 1 / ((7.0 * 24 + loss * 8) / 32))
    for name, gradient in gradient_of_step(stepper, state).items():
        torch.testing.assert_close(gradient, expected[name], atol=1e-5, rtol=1e-4)
