"""Which precision a run gets, and that it trains in it."""

import json

import pytest
import torch
from support.runs import weights
from support.workers import fresh_python

from minbert_hf.training.precision import choose_dtype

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


@pytest.mark.parametrize("compiled", [False, True])
def test_a_gpu_trains_in_mixed_precision_and_agrees_with_the_cpu(recipe_file, tmp_path, gpu_environment, compiled):
    command, folder = ("-c", "from minbert_hf.cli import main; main()"), tmp_path / "run"
    overrides = [
        "epochs=20",
        "dropout=0",
        "optimizer.lr=1e-2",
        "freeze=nothing",
        "precision=auto",
        f"compile={compiled}",
    ]
    fresh_python(*command, "train", recipe_file, "--output", folder, *overrides, environment=gpu_environment)
    assert json.loads((folder / "metrics.json").read_text())["tasks"]["sentiment"]["accuracy"] > 0.9
    predict = (*command, "predict", folder, tmp_path / "similarity-dev.csv", "--task", "similarity", "--device")
    printed = (fresh_python(*predict, device, environment=gpu_environment).stdout for device in ("cuda", "cpu"))
    gpu, cpu = ([json.loads(line)["score"] for line in lines.splitlines()] for lines in printed)
    assert gpu == pytest.approx(cpu, abs=1e-3)
