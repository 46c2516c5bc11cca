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
]

PAIRS = [
    ("Short.", "Très bref !"),
    ("A much longer first sentence, with commas, " * 6, "and a second one"),
    ("a", "b c"),
]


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
    if name == "FacebookAI/roberta-base":
        stock.pooler.load_state_dict(ours.pooler.state_dict())
    batch, results = tiny.tokenize(tokenizer, PAIRS), []
    real = batch["attention_mask"].bool()
    for model in (ours, stock):
        output = model(**batch)
        (output.last_hidden_state[real][:, 0].mean() + output.pooler_output[:, 0].mean()).backward()
        gradients = {key: parameter.grad for key, parameter in model.named_parameters()}
        results.append({"hidden": output.last_hidden_state[real], "pooled": output.pooler_output, **gradients})
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)

    tokenize = RowTokenizer(tokenizer, 512)
    assert tokenize(PAIRS)[0].ids.tolist() == batch["input_ids"][real].tolist()
    ids = tokenize([(" ".join(tokenizer.all_special_tokens),)])[0].ids.tolist()
    assert not set(ids[1:-1]) & set(tokenizer.all_special_ids)
