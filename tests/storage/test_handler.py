"""The handler for Inference Endpoints that a saved model carries."""

import runpy

import numpy as np
import pytest
from support import tiny

from minbert_hf import Predictor


@pytest.fixture(scope="module")
def handler(models):
    return runpy.run_path(models["bert"] / "handler.py")["EndpointHandler"](str(models["bert"]))


def test_the_handler_serves_tasks_and_embeddings(handler, model):
    predictor = Predictor.from_pretrained(model)
    assert handler({"inputs": "a film"}) == predictor.predict("sentiment", ["a film"])
    request = {"inputs": ["a cat", "a dog"], "parameters": {"task": "paraphrase"}}
    assert handler(request) == predictor.predict("paraphrase", [("a cat", "a dog")])
    assert handler({"inputs": tiny.TEXTS, "parameters": {"embed": True}}) == predictor.embed(tiny.TEXTS).tolist()
    first, second = predictor.embed(["cat", "dog"])
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    assert handler({"inputs": {"source_sentence": "cat", "sentences": ["dog", "cat"]}}) == pytest.approx(
        [cosine, 1], abs=1e-5
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, '"inputs"'),
        ({"inputs": 3}, '"inputs"'),
        ({"inputs": [3]}, "input 0 is 3"),
        ({"inputs": [["a", "b"]]}, "takes texts"),
        ({"inputs": "a", "task": "paraphrase"}, "belongs inside"),
        ({"inputs": "a", "parameters": {"tsk": "paraphrase"}}, '"parameters" takes'),
        ({"inputs": "a", "parameters": {"task": "mood"}}, "no task 'mood'"),
        ({"inputs": "a", "parameters": {"task": "paraphrase"}}, "pairs of texts"),
        ({"inputs": {"source_sentence": "a"}}, '"sentences"'),
        ({"inputs": ["a"] * 10_001}, "the limit is 10,000"),
    ],
)
def test_the_handler_names_what_is_wrong(handler, body, message):
    with pytest.raises(ValueError, match=message):
        handler(body)
