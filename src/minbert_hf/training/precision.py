"""The number format in which matrices are multiplied. Weights and their updates stay in float32."""

import os

import torch

from minbert_hf.training.processes import Processes

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The format for a recipe's `precision`. With `auto`, it is the launcher's, or else the fastest on the `device`."""
    launched_with = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")  # as `accelerate launch` sets it
    for name in (precision, launched_with):
        if name in DTYPES:
            return DTYPES[name]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    has_bf16 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if has_bf16 else torch.float32


def run_dtype(precision: str, processes: Processes) -> torch.dtype:
    """As `choose_dtype`, and the same in all `processes`."""
    return common_dtype(processes.gather(choose_dtype(precision, processes.device)))


def common_dtype(choices: list[torch.dtype]) -> torch.dtype:
    """One format for processes on unlike devices: the first of these that is among their `choices` runs on all."""
    return next(dtype for dtype in (torch.float32, torch.float16, torch.bfloat16) if dtype in choices)


def name_of(dtype: torch.dtype) -> str:
    """As a recipe has it."""
    return next(name for name, named in DTYPES.items() if named == dtype)


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """A context in which the `device` multiplies matrices in `dtype`."""
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)
