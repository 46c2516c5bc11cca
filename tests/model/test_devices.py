"""The way to a device."""

from dataclasses import dataclass

import pytest
import torch

from minbert_hf import MinBertError, Predictor
from minbert_hf.model.devices import send


@dataclass(frozen=True)
class Box:
    values: torch.Tensor
    note: str


def test_a_nest_arrives_whole_in_one_buffer(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda self, *_, **__: self.clone())  # a device that has values
    flags = torch.tensor([True, False, True])
    tensors = [flags, torch.arange(6).view(2, 3).T, torch.tensor(2.5), torch.zeros(0, 4), flags]
    sent = send({"boxes": tuple(Box(tensor, "kept") for tensor in tensors)}, torch.device("meta"))["boxes"]
    torch.testing.assert_close([box.values for box in sent], tensors)
    assert {box.note for box in sent} == {"kept"}
    assert len({box.values.untyped_storage().data_ptr() for box in sent}) == 1
    assert sent[0].values is sent[-1].values is not flags


@pytest.mark.parametrize("dtype", ["bfloat16", torch.float16])
def test_a_predictor_in_half_precision_is_close(any_model, dtype):
    pairs = [("the cat", "a dog in the rain"), ("milk", "milk")]
    full, half = (Predictor.from_pretrained(any_model, dtype=one) for one in (None, dtype))
    assert half.model.dtype.itemsize == 2
    assert half.logits("similarity", pairs) == pytest.approx(full.logits("similarity", pairs), abs=0.1)


def test_an_unknown_dtype_is_refused(model):
    with pytest.raises(MinBertError, match="Did you mean 'float16'"):
        Predictor.from_pretrained(model, dtype="float17")
