"""Which precision a run gets, and that it trains in it."""

import pytest
import torch
from support.runs import weights

from minbert_hf.training.precision import choose_dtype, common_dtype

CPU = torch.device("cpu")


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


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_full_precision(fit, tmp_path, precision):
    shared = ["dropout=0", "sampling=mixed", "optimizer.pcgrad=true", "objectives={e: {loss: cosent}, m: {loss: mlm}}"]
    full, half = fit(*shared, output="full"), fit(*shared, f"precision={precision}")
    assert half.history[-1].losses == pytest.approx(full.history[-1].losses, rel=0.15)
    assert half.history[-1].losses != full.history[-1].losses
    assert {tensor.dtype for tensor in weights(tmp_path / "run").values()} == {torch.float32}


def test_processes_on_unlike_devices_agree_on_a_format_that_all_have():
    assert common_dtype([torch.bfloat16, torch.bfloat16]) == torch.bfloat16
    assert common_dtype([torch.bfloat16, torch.float16]) == torch.float16
    assert common_dtype([torch.bfloat16, torch.float32]) == torch.float32


def test_the_command_says_which_device_and_precision_it_uses(minbert, recipe_file, tmp_path):
    result = minbert("train", recipe_file, "--output", tmp_path / "run", "--device", "cpu", "precision=bf16")
    assert (result.code, "Training on the CPU, in bf16." in result.err) == (0, True)


@pytest.mark.parametrize("device", ["cuda:7", "gpu"])
def test_a_device_that_is_not_there_is_refused_before_any_work(minbert, recipe_file, tmp_path, device):
    result = minbert("train", recipe_file, "--output", tmp_path / "run", "--device", device)
    assert (result.code, f"Cannot use the device '{device}'" in result.err) == (1, True)
    assert not (tmp_path / "run").exists()
