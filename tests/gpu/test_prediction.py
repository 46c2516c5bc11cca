"""Answers on a GPU, against those on the CPU."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import tickets, tiny
from transformers import AutoModelForSequenceClassification, pipeline

from minbert_hf import Predictor

TOLERANCES = {"float32": 1e-4, "float16": 0.03, "bfloat16": 0.2}


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_logits_and_embeddings_follow_the_cpu(any_model, dtype):
    cpu, gpu = Predictor.from_pretrained(any_model, "cpu"), Predictor.from_pretrained(any_model, dtype=dtype)
    assert gpu.backend.model.device.type == "cuda"
    for _ in range(3):  # plain, recorded and replayed
        for name, task in cpu.tasks.items():
            inputs = tiny.inputs_for(task)
            assert gpu.logits(name, inputs) == pytest.approx(cpu.logits(name, inputs), abs=TOLERANCES[dtype])
        assert gpu.embed(tiny.TEXTS) == pytest.approx(cpu.embed(tiny.TEXTS), abs=TOLERANCES[dtype])


def test_every_kind_of_task_follows_the_cpu_also_on_long_texts(ticket_model):
    texts = [row["text"] for row in tickets.rows(400, seed=5, most_words=120)]
    cpu, gpu = (Predictor.from_pretrained(ticket_model, device).logits_all(texts) for device in ("cpu", "cuda"))
    for name, expected in cpu.items():
        flat = [np.concatenate([getattr(row, "values", row) for row in one]) for one in (gpu[name], expected)]
        np.testing.assert_allclose(*flat, atol=2e-3)


def test_threads_may_share_a_predictor(model):
    texts = [row[0] for row in tiny.corpus(200, seed=4)["sentiment"]]
    expected = Predictor.from_pretrained(model, "cpu").embed(texts)
    predictor = Predictor.from_pretrained(model)
    with ThreadPoolExecutor(4) as threads:
        found = np.concatenate(list(threads.map(lambda text: predictor.embed([text]), texts)))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_predictor_that_has_graphs_can_be_copied_and_its_model_changed(model):
    predictor = Predictor.from_pretrained(model)
    with torch.inference_mode():
        before = [predictor.embed(tiny.TEXTS) for _ in range(2)][-1]
    assert predictor.embed(tiny.TEXTS) == pytest.approx(before, abs=1e-5)
    assert pickle.loads(pickle.dumps(predictor)).embed(tiny.TEXTS) == pytest.approx(before, abs=1e-5)
    norm = predictor.model.bert.encoder.layer[-1].output.LayerNorm
    norm.bias = torch.nn.Parameter(norm.bias + 1)
    assert predictor.embed(tiny.TEXTS) == pytest.approx(before + 1, abs=1e-5)


def test_the_stock_interfaces_follow_the_cpu(any_model):
    tokenizer = Predictor.from_pretrained(any_model, "cpu").tokenizer
    model = AutoModelForSequenceClassification.from_pretrained(any_model, task="similarity")
    batch = tiny.tokenize(tokenizer, tiny.PAIRS)
    expected = model(**batch).logits
    torch.testing.assert_close(model.cuda()(**batch.to("cuda")).logits.cpu(), expected, atol=1e-4, rtol=0)
    cpu, gpu = (pipeline("minbert", model=str(any_model), device=device)("a lovely film") for device in ("cpu", "cuda"))
    assert gpu[0]["probabilities"] == pytest.approx(cpu[0]["probabilities"], abs=1e-4)
