"""SimCSE against its formula."""

import pytest
import torch
from support import tiny
from support.steps import approx, in_batch_loss, loss_of, stream

from minbert_hf import MinBertError


def test_simcse_refuses_a_backbone_without_dropout(fit, backbones, tmp_path):
    plain = tiny.with_config(backbones["bert"], tmp_path / "plain", hidden_dropout_prob=0)
    with pytest.raises(MinBertError, match="needs dropout"):
        fit(f"backbone={plain}", "objectives.views={loss: simcse}")


def test_simcse_contrasts_two_dropout_views(setup):
    stepper, views = setup("objectives.simcse={loss: simcse, pooling: pooler}", "dropout=0.1"), []
    stepper.model.bert.pooler.register_forward_hook(lambda *args: views.append(args[2]))
    loss = loss_of(stepper, "simcse")
    assert not torch.allclose(views[0][0::2], views[0][1::2], atol=1e-3)
    assert loss.item() == approx(in_batch_loss(views[0][0::2], views[0][1::2], 0.05))
    pairs = stream(stepper, "simcse").pairs
    assert (pairs[:, 0] == pairs[:, 1]).all()
