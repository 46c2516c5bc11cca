"""Compare the folders of two runs."""

import pytest
import torch
from safetensors.torch import load_file

from minbert_hf.evaluation.record import RunRecord

STEP = "minbert_hf.training.step.Stepper._update"

OBJECTIVES = "objectives={e: {loss: cosent}, r: {loss: ranking}, m: {loss: mlm, rows: 40, when: before}}"


def weights(folder):
    return load_file(folder / "model.safetensors")


def numbers(folder):
    record = RunRecord.read(folder)
    final = [value for result in record.results.values() for value in (result.rows, *result.metrics.values())]
    return final + [value for point in record.history for value in (*point.losses.values(), *point.dev.values())]


def assert_same_run(folder, reference):
    torch.testing.assert_close(weights(folder), weights(reference), atol=1e-5, rtol=0)
    assert numbers(folder) == pytest.approx(numbers(reference), abs=1e-4)
