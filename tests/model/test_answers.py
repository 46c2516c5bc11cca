"""Inputs that get no answer, `top_k`, and copies of a predictor."""

import copy
import pickle
import runpy

import pytest
from support.workers import fresh_python
from transformers import pipeline

from minbert_hf import MinBertError, Predictor


@pytest.fixture
def predictor(model):
    return Predictor.from_pretrained(model)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        *((text, "empty") for text in ("", " \t\n", "\u200b\ufeff")),
        *((text, "unreadable") for text in ("ภาพยนตร์เรื่องนี้ดีมาก", "ดีมาก !!!", "😀", "😀, 😢.", "\x07")),
    ],
)
def test_an_empty_or_unreadable_text_keeps_its_row_and_gets_no_answer(predictor, text, problem):
    first, second = predictor.predict("sentiment", [text, "a cat"])
    assert first == {"label": None, "score": None, "probabilities": None, "problem": problem}
    assert list(second) == ["label", "score", "probabilities"]
    pairs = [(text, "a cat"), ("a cat", text), (text, text)]
    assert predictor.predict("similarity", pairs) == [{"score": None, "problem": problem}] * 3


def test_a_text_with_something_to_read_is_answered(predictor, models):
    assert all(answer["label"] for answer in predictor.predict("sentiment", ["a cat 😀", ":)", "5", "[UNK]"]))
    by_bytes = Predictor.from_pretrained(models["roberta"]).predict("sentiment", ["ดี", " "])
    assert [answer.get("problem") for answer in by_bytes] == [None, "empty"]


def test_the_pipeline_and_the_handler_give_no_answer_either(model):
    handler = runpy.run_path(model / "handler.py")["EndpointHandler"](str(model))
    assert handler({"inputs": ""})[0]["problem"] == pipeline("minbert", model=str(model))("")[0]["problem"] == "empty"
    assert handler({"inputs": {"source_sentence": "cat", "sentences": ["ดี", "cat"]}}) == [None, pytest.approx(1)]


@pytest.mark.parametrize("top_k", [1, 2, 9])
def test_top_k_keeps_the_likeliest_classes(predictor, model, top_k):
    (full,), (top,) = (predictor.predict("sentiment", ["a cat"], top_k=k) for k in (None, top_k))
    ranked = sorted(full["probabilities"].items(), key=lambda item: -item[1])
    assert list(top["probabilities"].items()) == ranked[:top_k]
    assert (top["label"], top["score"]) == ranked[0]
    handler = runpy.run_path(model / "handler.py")["EndpointHandler"](str(model))
    assert handler({"inputs": "a cat", "parameters": {"top_k": top_k}}) == [top]
    assert pipeline("minbert", model=str(model))("a cat", top_k=top_k) == [top]


@pytest.mark.parametrize("top_k", [0, -1, 1.5, True])
def test_a_bad_top_k_is_named(predictor, top_k):
    with pytest.raises(MinBertError, match="top_k"):
        predictor.predict("sentiment", ["a cat"], top_k=top_k)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))], ids=["copy", "pickle"]
)
def test_a_copy_gives_the_same_answers(any_model, duplicate):
    predictor, texts = Predictor.from_pretrained(any_model), ["a [SEP] cat </s> dog"]
    assert duplicate(predictor).logits("sentiment", texts) == pytest.approx(
        predictor.logits("sentiment", texts), abs=1e-6
    )


MAPPED = """
import sys, datasets
from minbert_hf import Predictor

def scores(batch, predictor):
    return {"score": [answer["score"] for answer in predictor.predict("sentiment", batch["text"])]}

rows = datasets.Dataset.from_dict({"text": ["a [SEP] cat", "the dog"] * 4})
for folder in sys.argv[1:]:
    options = {"batched": True, "batch_size": 2, "fn_kwargs": {"predictor": Predictor.from_pretrained(folder)}}
    print(list(rows.map(scores, **options)["score"]) == list(rows.map(scores, num_proc=2, **options)["score"]))
"""


def test_datasets_map_gives_the_same_answers_on_two_processes(model, request):
    graph = request.config.rootpath / "tests/stored/onnx-1/int8"
    assert fresh_python("-c", MAPPED, model, graph).stdout.split() == ["True", "True"]
