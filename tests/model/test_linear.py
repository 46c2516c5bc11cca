"""The choice of oneDNN, and the way back from it."""

import pytest
import torch
from support import tiny

from minbert_hf import Predictor
from minbert_hf.model import linear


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


@pytest.mark.parametrize("operator", [None, lambda rows, weight, bias: rows, lambda *_: torch.zeros(4, 2)])
def test_onednn_is_left_alone_if_its_private_operator_changes(monkeypatch, operator):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "AMD EPYC", "avx512_f": True})
    assert linear.prefers_onednn() == torch.backends.mkldnn.is_available()
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", operator)
    assert not linear.prefers_onednn()
