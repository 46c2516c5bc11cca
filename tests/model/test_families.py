"""Real checkpoints, several gigabytes in all. They are fetched only if MINBERT_TEST_DATA is set."""

import pytest
import torch
from safetensors.torch import load_file
from support import tiny
from transformers import AutoModel, AutoTokenizer

from minbert_hf import MinBertModel
from minbert_hf.model.tokenization import RowTokenizer

CHECKPOINTS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "sentence-transformers/all-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "distilbert/distilbert-base-uncased",
    "answerdotai/ModernBERT-base",
]

PAIRS = [
    ("Short.", "Très bref !"),
    ("A much longer first sentence, with commas, " * 36, "and a second one"),
    ("a", "b c"),
]


def assert_close_for_size(ours, stock):
    """The floor is for the keys' biases, whose gradient is only rounding noise."""
    assert (ours - stock).norm() <= max(1e-4 * stock.norm(), 1e-6)


def test_the_courses_reference_output(public_data):
    reference = load_file(public_data / "bert-base-uncased-reference.safetensors")
    output = MinBertModel.from_pretrained(CHECKPOINTS[0])(reference["input_ids"], reference["attention_mask"])
    real = reference["attention_mask"].bool()
    torch.testing.assert_close(output.last_hidden_state[real], reference["last_hidden_state"][real], atol=1e-4, rtol=0)
    torch.testing.assert_close(output.pooler_output, reference["pooler_output"], atol=1e-4, rtol=0)


@pytest.mark.usefixtures("public_data")
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_outputs_gradients_and_tokens_equal_stock(name):
    ours, stock, tokenizer = (loader.from_pretrained(name) for loader in (MinBertModel, AutoModel, AutoTokenizer))
    has_pooler = hasattr(stock, "pooler")
    if has_pooler:  # not every checkpoint ships one
        stock.pooler.load_state_dict(ours.pooler.state_dict())
    batch, results = tiny.tokenize(tokenizer, PAIRS), []
    real = batch["attention_mask"].bool()
    for model in (ours, stock):
        output = model(**batch)
        pooled = output.pooler_output[:, 0].mean() if has_pooler else 0
        (output.last_hidden_state[real][:, 0].mean() + pooled).backward()
        results.append(output.last_hidden_state[real])
    assert_close_for_size(*results)
    for key, parameter in stock.named_parameters():
        assert_close_for_size(ours.get_parameter(ours.config.family.our_name(key)).grad, parameter.grad)

    tokenize = RowTokenizer(tokenizer, 512)
    assert tokenize(PAIRS)[0].ids.tolist() == batch["input_ids"][real].tolist()
    ids = tokenize([(" ".join(tokenizer.all_special_tokens),)])[0].ids.tolist()
    assert not set(ids[1:-1]) & set(tokenizer.all_special_ids)
