"""Text -> tokens -> answers, and the padded interface of the multitask model."""

import copy
import pickle
import runpy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import tiny
from support.workers import fresh_python
from transformers import AutoTokenizer, pipeline

from minbert_hf import MinBertError, MinBertForMultitask, Predictor, Task
from minbert_hf.model.texts import MAX_CHARACTERS


@pytest.fixture
def predictor(any_model):
    return Predictor.from_pretrained(any_model)


@pytest.fixture
def tokenizer(backbone):
    return AutoTokenizer.from_pretrained(backbone, split_special_tokens=True)


@pytest.mark.parametrize("side", ["left", "right"])
def test_predictor_equals_the_padded_model(predictor, side):
    for name, task in predictor.tasks.items():
        inputs = tiny.inputs_for(task)
        batch = tiny.tokenize(predictor.tokenizer, inputs, padding_side=side)
        expected = predictor.logits(name, inputs)
        for arguments in (batch, {key: batch[key] for key in ("input_ids", "attention_mask")}):
            assert predictor.model(**arguments, task=name).logits.tolist() == pytest.approx(expected, abs=1e-5)
        detailed = predictor.model(**batch, task=name, output_hidden_states=True, output_attentions=True)
        assert detailed.logits.tolist() == pytest.approx(expected, abs=1e-5)
        assert len(detailed.attentions[0]) == len(detailed.hidden_states[0]) == len(inputs) * (1 + task.siamese)


def test_heads_on_a_stock_backbone_get_the_token_types(backbones):
    model = MinBertForMultitask.from_pretrained(backbones["bert"], tasks=[Task("t", range=(0, 1), pair=True)])
    tokenizer = AutoTokenizer.from_pretrained(backbones["bert"])
    expected = model(**tiny.tokenize(tokenizer, tiny.PAIRS)).logits.tolist()
    assert expected == pytest.approx(Predictor(model, tokenizer).logits("t", tiny.PAIRS), abs=1e-5)


def test_results_keep_the_input_order_under_any_token_budget(predictor):
    rows = tiny.corpus(40, seed=5)["paraphrase"][1:]
    pairs = [row[:2] for row in rows * 2]
    alone = np.concatenate([predictor.logits("paraphrase", [pair]) for pair in pairs])
    for predictor.backend.batch_tokens in (1, 100, 10_000):
        assert predictor.logits("paraphrase", iter(pairs)) == pytest.approx(alone, abs=1e-5)


def test_answers_have_labels_probabilities_and_scores(predictor):
    answer = predictor.predict("sentiment", ["a lovely film"])[0]
    assert list(answer["probabilities"]) == ["bad", "fine", "good"]
    assert sum(answer["probabilities"].values()) == pytest.approx(1)
    assert answer["score"] == answer["probabilities"][answer["label"]] == max(answer["probabilities"].values())
    assert list(predictor.predict("similarity", [{"text": "cat", "text_pair": "dog"}])[0]) == ["score"]


@pytest.mark.parametrize("shift", [-50, 50])
def test_scores_stay_in_range(predictor, shift):
    *_, bias = predictor.model.head(predictor.tasks["similarity"]).parameters()
    bias.data[-1] += shift
    assert {answer["score"] for answer in predictor.predict("similarity", tiny.PAIRS[:2])} == {0 if shift < 0 else 5}


def test_losses_are_cross_entropy_and_squared_error(predictor):
    batch = tiny.tokenize(predictor.tokenizer, tiny.PAIRS)
    classes, scores = torch.tensor([0, 1, 1, 0]), torch.tensor([0.0, 5.0, 1.5, 3.0])
    output = predictor.model(**batch, task="paraphrase", labels=classes)
    assert output.loss.item() == pytest.approx(F.cross_entropy(output.logits, classes).item())
    output = predictor.model(**batch, task="similarity", labels=scores)
    assert output.loss.item() == pytest.approx(((output.logits[:, 0] - scores) ** 2).mean().item())


def test_empty_input_gives_empty_output(predictor):
    assert predictor.predict("sentiment", []) == predictor.predict("similarity", []) == []
    assert predictor.embed([]).shape == (0, 16)


def test_long_texts_are_truncated_with_one_notice(predictor, caplog):
    first = predictor.predict("sentiment", ["cat " * 100])
    assert predictor.predict("sentiment", ["cat " * 5000]) == first
    assert caplog.text.count("truncated") == 1


def test_a_siamese_head_encodes_each_distinct_text_once(models):
    predictor, encoded = Predictor.from_pretrained(models["siamese"]), []
    predictor.model.bert.embeddings.register_forward_pre_hook(
        lambda _, args: encoded.append(len(args[0].packing.outputs.sizes))
    )
    predictor.predict("similarity", [(first, second) for first in tiny.NOUNS for second in tiny.NOUNS])
    assert sum(encoded) == len(tiny.NOUNS)


@pytest.mark.parametrize(
    ("task", "inputs", "message"),
    [
        ("sentiment", "one text", "takes a list"),
        ("sentiment", [("a", "b")], "takes texts, but input 0"),
        ("sentiment", ["fine", None], "input 1 is None"),
        ("sentiment", ["x" * (MAX_CHARACTERS + 1)], "the limit is 1,000,000"),
        ("sentiment", ["\ud83d"], "surrogate"),
        ("similarity", ("ab", "cd"), "pairs of texts, but input 0"),
        ("sentimnet", ["a"], "Did you mean 'sentiment'"),
    ],
)
def test_bad_input_is_named(model, task, inputs, message):
    with pytest.raises(MinBertError, match=message):
        Predictor.from_pretrained(model).predict(task, inputs)


def test_rows_of_the_wrong_shape_never_reach_a_head(any_model):
    model, tokenizer = MinBertForMultitask.from_pretrained(any_model), AutoTokenizer.from_pretrained(any_model)
    with pytest.raises(MinBertError, match="'sentiment' takes one text"):
        model(**tiny.tokenize(tokenizer, tiny.PAIRS))
    with pytest.raises(MinBertError, match="'paraphrase' takes a pair"):
        model(**tiny.tokenize(tokenizer, ["a [SEP] b </s></s> c"]), task="paraphrase")


@pytest.fixture
def bert(model):
    return Predictor.from_pretrained(model)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        *((text, "empty") for text in ("", " \t\n", "\u200b\ufeff")),
        *((text, "unreadable") for text in ("ภาพยนตร์เรื่องนี้ดีมาก", "ดีมาก !!!", "😀", "😀, 😢.", "\x07")),
    ],
)
def test_an_empty_or_unreadable_text_keeps_its_row_and_gets_no_answer(bert, text, problem):
    first, second = bert.predict("sentiment", [text, "a cat"])
    assert first == {"label": None, "score": None, "probabilities": None, "problem": problem}
    assert list(second) == ["label", "score", "probabilities"]
    pairs = [(text, "a cat"), ("a cat", text), (text, text)]
    assert bert.predict("similarity", pairs) == [{"score": None, "problem": problem}] * 3


def test_a_text_with_something_to_read_is_answered(bert, models):
    assert all(answer["label"] for answer in bert.predict("sentiment", ["a cat 😀", ":)", "5", "[UNK]"]))
    by_bytes = Predictor.from_pretrained(models["roberta"]).predict("sentiment", ["ดี", " "])
    assert [answer.get("problem") for answer in by_bytes] == [None, "empty"]


def test_the_pipeline_and_the_handler_give_no_answer_either(model):
    handler = runpy.run_path(model / "handler.py")["EndpointHandler"](str(model))
    assert handler({"inputs": ""})[0]["problem"] == pipeline("minbert", model=str(model))("")[0]["problem"] == "empty"
    assert handler({"inputs": {"source_sentence": "cat", "sentences": ["ดี", "cat"]}}) == [None, pytest.approx(1)]


@pytest.mark.parametrize("top_k", [1, 2, 9])
def test_top_k_keeps_the_likeliest_classes(bert, model, top_k):
    (full,), (top,) = (bert.predict("sentiment", ["a cat"], top_k=k) for k in (None, top_k))
    ranked = sorted(full["probabilities"].items(), key=lambda item: -item[1])
    assert list(top["probabilities"].items()) == ranked[:top_k]
    assert (top["label"], top["score"]) == ranked[0]
    handler = runpy.run_path(model / "handler.py")["EndpointHandler"](str(model))
    assert handler({"inputs": "a cat", "parameters": {"top_k": top_k}}) == [top]
    assert pipeline("minbert", model=str(model))("a cat", top_k=top_k) == [top]


@pytest.mark.parametrize("top_k", [0, -1, 1.5, True])
def test_a_bad_top_k_is_named(bert, top_k):
    with pytest.raises(MinBertError, match="top_k"):
        bert.predict("sentiment", ["a cat"], top_k=top_k)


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
