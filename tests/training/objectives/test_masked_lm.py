"""Masked language modelling against the stock model."""

import numpy as np
import pytest
import torch
from support.steps import ROWS, approx, loss_of, stream
from transformers import AutoModelForMaskedLM

from minbert_hf import MinBertError, MinBertModel
from minbert_hf.model.sequences import Sequences


def test_masked_language_modelling_starts_from_the_checkpoints_head(setup, backbone):
    stepper = setup(f"backbone={backbone}", "objectives.mlm={loss: mlm, mask_rate: 0.4}")
    objective = stream(stepper, "mlm")
    texts = objective.texts[ROWS]
    corrupted, chosen = objective.corrupt(texts.ids, np.random.default_rng(0))
    ids, mask = map(torch.tensor, Sequences(corrupted, texts.lengths).padded())
    labels = torch.tensor(Sequences(np.where(chosen, texts.ids, -100), texts.lengths).padded()[0]).masked_fill(
        ~mask, -100
    )
    expected = AutoModelForMaskedLM.from_pretrained(backbone)(ids, mask, labels=labels).loss
    assert loss_of(stepper, "mlm").item() == approx(expected)
    assert any(weights is stepper.model.get_input_embeddings().weight for weights in objective.head.parameters())


def test_masks_are_dynamic_and_in_berts_proportions(setup):
    stepper = setup("objectives.mlm={loss: mlm}")
    objective, ids = stream(stepper, "mlm"), np.tile([2, *range(40, 90), 3], 2000)
    (corrupted, chosen), (_, again) = (objective.corrupt(ids, np.random.default_rng(seed)) for seed in (0, 1))
    assert not chosen[ids < 5].any()
    assert (corrupted == ids)[~chosen].all()
    shares = [
        chosen[ids >= 5].mean(),
        (corrupted == 4)[chosen].mean(),
        (corrupted == ids)[chosen].mean(),
        again[chosen].mean(),
    ]
    assert shares == pytest.approx([0.15, 0.8, 0.1, 0.15], abs=0.015)


def test_a_backbone_without_an_mlm_head_says_so(setup, backbones, tmp_path):
    MinBertModel.from_pretrained(backbones["bert"]).save_pretrained(tmp_path / "bare")
    setup().tokenizer.save_pretrained(tmp_path / "bare")
    with pytest.raises(MinBertError, match="no masked-language-model head"):
        setup("backbone=bare", "objectives.mlm={loss: mlm}")
    assert loss_of(setup("backbone=bare", "objectives.mlm={loss: mlm, new_head: true}"), "mlm") > 0
