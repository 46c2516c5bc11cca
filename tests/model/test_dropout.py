"""Our dropout against its definition."""

import pytest
import torch

from minbert_hf.model.dropout import dropout


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_has_the_right_rate_mean_and_gradient(rate):
    torch.manual_seed(0)
    values = torch.ones(1001, 999, requires_grad=True)
    dropped = dropout(values, rate)
    dropped.sum().backward()
    assert (dropped == 0).float().mean().item() == pytest.approx(rate, abs=2e-3)
    assert dropped.mean().item() == pytest.approx(1, abs=4e-3)
    assert torch.equal(values.grad, dropped.detach())
