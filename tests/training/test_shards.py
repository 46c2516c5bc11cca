"""How a batch is divided among processes."""

import numpy as np
import pytest

from minbert_hf.training.shards import assign_to_ranks


@pytest.mark.parametrize("processes", [2, 3, 8])
def test_rows_are_dealt_by_tokens(processes):
    costs, loads = np.random.default_rng(0).integers(5, 60, size=64), np.zeros(processes)
    owners = assign_to_ranks(costs, loads)
    assert np.bincount(owners, costs).tolist() == loads.tolist()
    assert loads.max() - loads.min() < 10
