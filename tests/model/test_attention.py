"""What attention asks of a device."""

import pytest
import torch
from support import tiny

from minbert_hf import MinBertModel
from minbert_hf.model.sequences import Sequences


@pytest.fixture(scope="module")
def encoder(backbones):
    return MinBertModel.from_pretrained(backbones["bert"])


def test_the_layers_never_read_a_value_from_the_device(backbones):
    """The meta device holds no values, so whatever would make the host wait for a GPU raises here."""
    encoder = MinBertModel.from_pretrained(backbones["bert"]).train().to("meta")
    texts = Sequences.from_lists([[2] * length for length in (3, 40, 17)])
    for pooling in ("cls", "mean"):
        vectors = encoder.vectors(texts, [pooling])[0]
        vectors.sum().backward()
        assert vectors.shape == (3, tiny.SIZES["hidden_size"])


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
    assert encoder.vectors(Sequences.from_lists([[2, 5, 3]]), ["mean"])[0].shape == (1, tiny.SIZES["hidden_size"])
