"""Each way of doing less work in training or serving, against the plain way."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from support import tiny
from transformers import PreTrainedModel

from minbert_hf import MinBertModel, Predictor, Recipe
from minbert_hf.model import linear, packing
from minbert_hf.model.packing import PackedInput
from minbert_hf.model.sequences import Sequences
from minbert_hf.training.precision import choose_dtype
from minbert_hf.training.preparation import prepare
from minbert_hf.training.processes import Processes
from minbert_hf.training.state import State
from minbert_hf.training.step import Stepper

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def encoder(backbones):
    return MinBertModel.from_pretrained(backbones["bert"])


@given(st.lists(st.tuples(st.integers(1, 60), st.booleans()), min_size=1, max_size=8))
def test_the_last_layer_computes_just_the_wanted_rows(encoder, rows):
    lengths, first_only = map(np.array, zip(*rows, strict=True))
    texts = Sequences(np.random.default_rng(0).integers(5, 100, lengths.sum()), lengths)
    whole = encoder.encode(PackedInput.of(texts, encoder.config, CPU)).last.split(lengths.tolist())
    wanted = torch.cat([text[:1] if first else text for text, first in zip(whole, first_only, strict=True)])
    torch.testing.assert_close(encoder.encode(PackedInput.of(texts, encoder.config, CPU, first_only)).last, wanted)


def test_grids_that_are_split_to_fit_the_cache_give_the_same_vectors(encoder, monkeypatch):
    texts = Sequences(np.random.default_rng(0).integers(5, 100, 200), np.full(5, 40))
    whole = encoder.vectors(texts, "mean")
    monkeypatch.setattr(packing, "CPU_GRID_SCORES", 2 * 40**2)
    assert PackedInput.of(texts, encoder.config, CPU).packing.tokens.shapes == [(2, 40), (2, 40), (1, 40)]
    torch.testing.assert_close(encoder.vectors(texts, "mean"), whole)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_gives_the_default_librarys_answers(model, monkeypatch):
    predictor, vectors, used = Predictor.from_pretrained(model), [], []
    for preferred in (False, True):
        monkeypatch.setattr(linear, "PREFERS_ONEDNN", preferred)
        with torch.profiler.profile() as profile:
            vectors.append(predictor.embed(tiny.TEXTS))
        used.append(any("mkldnn::_linear" in event.key for event in profile.key_averages()))
    assert used == [False, True]
    assert vectors[1] == pytest.approx(vectors[0], abs=1e-5)


@pytest.mark.parametrize(
    ("precision", "launched_with", "has_bf16", "dtype"),
    [
        ("auto", "no", True, torch.bfloat16),
        ("auto", "no", False, torch.float32),
        ("auto", "fp16", True, torch.float16),
        ("fp32", "bf16", True, torch.float32),
    ],
)
def test_a_cpu_gets_bf16_only_if_it_has_the_instructions(monkeypatch, precision, launched_with, has_bf16, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launched_with)
    assert choose_dtype(precision, CPU) == dtype


def test_layers_freeze_from_the_bottom_at_the_end_of_their_own_schedule(recipe_file, tmp_path):
    overrides = ["gradual_freeze=0.5", "freeze=nothing", "optimizer={lr: 0.01, warmup: 0, layer_decay: 1}"]
    recipe, processes = Recipe.load(recipe_file, overrides), Processes([], tmp_path)
    stepper, state = Stepper(prepare(recipe, CPU), recipe, processes), State()
    names = ["embeddings.LayerNorm.bias", "encoder.layer.0.output.dense.bias", "encoder.layer.1.output.dense.bias"]
    watched = [stepper.model.bert.get_parameter(name) for name in names]
    groups = [
        next(one for one in stepper.optimizer.param_groups if any(p is w for p in one["params"])) for w in watched
    ]
    assert len(stepper.plan) == 18
    for step in range(18):
        before = [weights.clone() for weights in watched]
        stepper(state)
        for weights, old, group, steps in zip(watched, before, groups, (9, 9, 18), strict=True):
            assert (not torch.equal(weights, old)) == weights.requires_grad == (step < steps)
            assert step >= steps or group["lr"] == pytest.approx(0.01 * (1 - step / steps))


def test_compiled_blocks_train_the_same_weights(fit, tmp_path):
    shared = ["dropout=0", "epochs=0.5", "evaluation.times=1"]
    fit(*shared, output="eager")
    torch._dynamo.utils.counters.clear()
    fit(*shared, "compile=true", output="compiled")
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]
    eager, compiled = (load_file(tmp_path / name / "model.safetensors") for name in ("eager", "compiled"))
    torch.testing.assert_close(compiled, eager, atol=1e-4, rtol=0)


def test_the_layers_never_read_a_value_from_the_device(backbones):
    """The meta device holds no values, so whatever would make the host wait for a GPU raises here."""
    encoder = MinBertModel.from_pretrained(backbones["bert"]).train().to("meta")
    texts = Sequences.from_lists([[2] * length for length in (3, 40, 17)])
    for pooling in ("cls", "mean"):
        vectors = encoder.vectors(texts, pooling)
        vectors.sum().backward()
        assert vectors.shape == (3, tiny.SIZES["hidden_size"])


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


def test_attention_leaves_out_cudnn_also_when_it_is_recomputed(fit, monkeypatch):
    allowed, attention = set(), torch.nn.functional.scaled_dot_product_attention

    def note(*arguments):
        allowed.add(torch.backends.cuda.cudnn_sdp_enabled())
        return attention(*arguments)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", note)
    fit("dropout=0", "activation_checkpointing=true", "epochs=0.2")
    assert allowed == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_dropout_in_attention_is_left_to_no_kernel_but_cudas(backbones, monkeypatch):
    """The meta device stands in for Apple's, whose kernel raises when no input needs a gradient."""
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", lambda *_: pytest.fail("it would raise"))
    encoder = MinBertModel.from_pretrained(backbones["bert"]).train().requires_grad_(False).to("meta")
    assert encoder.vectors(Sequences.from_lists([[2, 5, 3]]), "mean").shape == (1, tiny.SIZES["hidden_size"])


def test_no_model_is_loaded_with_kernels_from_the_hub(fit, monkeypatch):
    """Such a model fetches them at its first `.train()` on a GPU."""
    asked = set()
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda self, use, *_, **__: asked.add(bool(use)))
    fit("objectives.m={loss: mlm}", "epochs=0.2")
    assert asked == {False}
