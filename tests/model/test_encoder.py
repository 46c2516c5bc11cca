"""The packed encoder against the stock model of each family."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModel

from minbert_hf import MinBertError, MinBertModel
from minbert_hf.model import attention, neighbours
from minbert_hf.model.sequences import Sequences

LENGTHS = st.lists(st.integers(1, 64), min_size=1, max_size=7)


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def both(backbone, **stock_options):
    ours, stock = MinBertModel.from_pretrained(backbone), AutoModel.from_pretrained(backbone, **stock_options)
    if hasattr(stock, "pooler"):  # not every checkpoint ships one
        stock.pooler.load_state_dict(ours.pooler.state_dict())
    return ours, stock


@pytest.fixture
def pair(any_backbone, monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK_QUERIES", 16)
    return both(any_backbone, attn_implementation="eager")


def ragged(config, lengths, side="right"):
    generator = torch.Generator().manual_seed(sum(lengths))
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    mask = mask.flip(1) if side == "left" else mask
    ids = torch.randint(5, config.vocab_size, mask.shape, generator=generator).masked_fill(~mask, config.pad_token_id)
    batch = {"input_ids": ids, "attention_mask": mask.long()}
    if config.type_vocab_size:
        batch["token_type_ids"] = torch.randint(config.type_vocab_size, mask.shape, generator=generator)
    return batch


@settings(max_examples=20)
@given(lengths=LENGTHS, side=st.sampled_from(["left", "right"]))
def test_outputs_equal_stock(pair, lengths, side):
    batch = ragged(pair[0].config, lengths, side)
    ours, stock = (model(**batch, output_hidden_states=True) for model in pair)
    real = batch["attention_mask"].bool()
    assert len(ours.hidden_states) == len(stock.hidden_states)
    for own, other in zip((ours[0], *ours.hidden_states), (stock[0], *stock.hidden_states), strict=True):
        close(own, other * real[..., None])
    if "pooler_output" in stock:
        close(ours.pooler_output[real[:, 0]], stock.pooler_output[real[:, 0]])


def test_hidden_tokens_within_a_text(pair):
    batch = ragged(pair[0].config, [50, 20])
    batch["attention_mask"][:, 3:9] = 0
    ours, stock = (model(**batch).last_hidden_state for model in pair)
    close(ours, stock * batch["attention_mask"][..., None])


@pytest.mark.parametrize("checkpointing", [False, True])
def test_gradients_equal_stock(pair, checkpointing):
    ours, stock = pair
    for module in ours.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    ours.train()
    calls = []
    ours.linear_layers()[0].register_forward_pre_hook(lambda *_: calls.append(None))
    if checkpointing:
        (getattr(ours, "activation_checkpointing_enable", None) or ours.gradient_checkpointing_enable)()
    batch = ragged(ours.config, [60, 3, 17, 30, 1])
    direction = torch.randn(5, 60, 16) * batch["attention_mask"][..., None]
    for model in pair:
        output = model(**batch)
        pooled = output.pooler_output.sum() if hasattr(stock, "pooler") else 0
        ((output.last_hidden_state * direction).sum() + pooled).backward()
    for name, parameter in stock.named_parameters():
        close(ours.get_parameter(ours.config.family.our_name(name)).grad, parameter.grad)
    assert len(calls) == 1 + checkpointing


@pytest.mark.parametrize("side", ["left", "right"])
def test_attention_weights_equal_stock(pair, side):
    batch = ragged(pair[0].config, [40, 3, 9], side)
    ours, stock = (model(**batch, output_attentions=True).attentions for model in pair)
    for own, other in zip(ours, stock, strict=True):
        close(own, other * batch["attention_mask"][:, None, :, None])


def test_word_vectors_positions_and_no_mask(pair):
    vectors, positions = torch.randn(2, 7, 16), torch.randint(2, 60, (1, 7))
    for arguments in ({}, {"position_ids": positions, "attention_mask": torch.ones(2, 7)}):
        ours, stock = (model(inputs_embeds=vectors, **arguments, return_dict=False) for model in pair)
        assert isinstance(ours, tuple)
        close(ours[0], stock[0])


def test_left_padding_pools_the_first_real_token(pair):
    output = pair[0](**ragged(pair[0].config, [9, 4], "left"))
    close(output.pooler_output[1], pair[0].pooler(output.last_hidden_state[1, 5]))


@settings(max_examples=20)
@given(lengths=LENGTHS)
def test_packed_paths_equal_the_padded_one(pair, lengths):
    model = pair[0]
    batch = ragged(model.config, lengths)
    mask = batch["attention_mask"].bool()
    plain = model(batch["input_ids"], mask)
    rows = Sequences(batch["input_ids"][mask].numpy(), np.array(lengths))
    close(model.vectors(rows, ["cls"])[0], plain.last_hidden_state[:, 0])
    close(model.vectors(rows, ["pooler"])[0], plain.pooler_output)
    close(model.vectors(rows, ["mean"])[0], plain.last_hidden_state.sum(1) / mask.sum(1, keepdim=True))


def test_attention_with_dropout_follows_the_same_formula(any_backbone, monkeypatch):
    monkeypatch.setattr(attention, "WIDEST_WHOLE_GRID", 30)
    monkeypatch.setattr(attention, "QUERIES_AT_ONCE", 16)
    model = MinBertModel.from_pretrained(any_backbone, hidden_dropout_prob=0.0, attention_probs_dropout_prob=1e-12)
    batch = ragged(model.config, [50, 4, 20])
    close(model.train()(**batch).last_hidden_state, model.eval()(**batch).last_hidden_state)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one"),
        ({"input_ids": torch.full((1, 65), 7)}, "at most 64 tokens"),
        ({"input_ids": torch.full((2, 3), 7), "attention_mask": torch.tensor([[1, 1, 0], [0, 0, 0]])}, "every token"),
        ({"input_ids": torch.full((2, 3), 7), "attention_mask": torch.ones(2, 3, 3)}, "shape"),
    ],
)
def test_bad_input_is_named(pair, arguments, message):
    with pytest.raises(MinBertError, match=message):
        pair[0](**arguments)
