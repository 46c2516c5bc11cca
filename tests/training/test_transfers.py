"""What a whole step copies to its device and reads from it. The meta device, which holds no values, stands in."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support.combinations import CASES, overrides_for
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from minbert_hf import Recipe
from minbert_hf.model.devices import LaterRead
from minbert_hf.training import step
from minbert_hf.training.preparation.prepare import prepare
from minbert_hf.training.processes import Processes
from minbert_hf.training.state import State

# PCGrad reads its dot products, and a frozen encoder's cache lies on the host.
WITHOUT_READS = sorted({tuple(sorted(set(case) - {"pcgrad", "frozen"})) for case in CASES})


class Transfers(TorchDispatchMode):
    """Notes each operator that has the host on one side and the device on the other. Any other read raises."""

    def __init__(self):
        super().__init__()
        self.events = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if (kwargs or {}).get("device") == torch.device("cpu") and any(tensor.is_meta for tensor in tensors):
            self.events.append("queue a read")
            return torch.ones(args[0].shape)
        result = operator(*args, **kwargs or {})
        results = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        if any(one.is_cpu and one.ndim for one in tensors) and any(one.is_meta for one in tensors + results):
            self.events.append("copy")
        return result


class NoHiddenCopies(TorchFunctionMode):
    """Making a tensor on the meta device, or indexing one with an array, copies without an operator."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        takes_values = function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)
        if takes_values or any(isinstance(leaf, np.ndarray) for leaf in tree_leaves(args)):
            assert not result.is_meta, function
        return result


@pytest.mark.parametrize("case", WITHOUT_READS, ids="+".join)
def test_a_step_makes_one_copy_and_waits_only_for_the_step_before(case, recipe_file, models, tmp_path, monkeypatch):
    recipe = Recipe.load(recipe_file, overrides_for(case, models["roberta"], tmp_path))
    processes = Processes([], tmp_path)
    prepared = prepare(recipe, processes.device)
    processes.device = torch.device("meta")
    # The meta device has no autocast, no fused optimiser and no random state.
    scaler, adamw, transfers = torch.amp.GradScaler(enabled=False), torch.optim.AdamW, Transfers()
    monkeypatch.setattr(step, "autocast", lambda *_: nullcontext())
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch.amp, "GradScaler", lambda *_, **__: scaler)
    monkeypatch.setattr(torch.optim, "AdamW", lambda groups, fused: adamw(groups))
    monkeypatch.setattr(LaterRead, "tensor", lambda self: transfers.events.append("wait") or self._values)
    stepper, state = step.Stepper(prepared, processes), State()
    with transfers, NoHiddenCopies():
        for _ in range(3):
            stepper(state)
    assert transfers.events == ["copy", "queue a read", *["copy", "queue a read", "wait"] * 2]
