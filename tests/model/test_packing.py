"""Grids, and the last layer's shortcut, against the plain way."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from minbert_hf import MinBertModel
from minbert_hf.model import packing
from minbert_hf.model.packing import MAX_STRETCH, SMALL_GRID_WIDTH, Packing
from minbert_hf.model.sequences import Sequences


def test_one_long_row_does_not_pad_the_others():
    lengths = np.array([512] + [10] * 200 + [40] * 20)
    shapes = Packing.by_length(lengths, torch.device("cpu")).layout.keys.shapes
    assert sum(count * width for count, width in shapes) <= np.maximum(lengths * MAX_STRETCH, SMALL_GRID_WIDTH).sum()
    assert shapes[0] == (1, 512)


CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def encoder(backbones):
    return MinBertModel.from_pretrained(backbones["bert"])


@given(st.lists(st.tuples(st.integers(1, 60), st.booleans()), min_size=1, max_size=8))
def test_the_last_layer_computes_just_the_wanted_rows(encoder, rows):
    lengths, first_only = map(np.array, zip(*rows, strict=True))
    texts = Sequences(np.random.default_rng(0).integers(5, 100, lengths.sum()), lengths)
    whole = encoder.encode(encoder.pack(texts)).hidden.split(lengths.tolist())
    wanted = torch.cat([text[:1] if first else text for text, first in zip(whole, first_only, strict=True)])
    torch.testing.assert_close(encoder.encode(encoder.pack(texts, first_only)).hidden, wanted)


def test_grids_that_are_split_to_fit_the_cache_give_the_same_vectors(encoder, monkeypatch):
    texts = Sequences(np.random.default_rng(0).integers(5, 100, 200), np.full(5, 40))
    whole = encoder.vectors(texts, ["mean"])[0]
    monkeypatch.setattr(packing, "CPU_GRID_SCORES", 2 * 40**2)
    assert encoder.pack(texts).packing.layout.keys.shapes == [(2, 40), (2, 40), (1, 40)]
    torch.testing.assert_close(encoder.vectors(texts, ["mean"])[0], whole)


def test_the_worked_example_of_packing_is_true():
    result = packing.Packing.by_length(np.array([3, 2, 3]), CPU, first_only=True)
    assert f"row_of_slot = {result.layout.keys.row_of_slot.tolist()}" in packing.__doc__
    assert f"slot_of_row = {result.layout.keys.slot_of_row.tolist()}" in packing.__doc__
    assert f"the rows {result.last_layout.query_rows.tolist()}, in a grid of width 1" in packing.__doc__
