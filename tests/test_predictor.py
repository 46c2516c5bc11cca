"""Text -> tokens -> answers, and the padded interface of the multitask model."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import tiny
from transformers import AutoTokenizer

from minbert_hf import MinBertError, MinBertForMultitask, Predictor, Task
from minbert_hf.model.tokenization import MAX_CHARACTERS, RowTokenizer

TEXT = st.lists(st.sampled_from([*tiny.NOUNS, "[SEP]", "</s>", "é", "", "x1"]), max_size=12).map(" ".join)


@pytest.fixture
def predictor(any_model):
    return Predictor.from_pretrained(any_model)


@pytest.fixture
def tokenizer(backbone):
    return AutoTokenizer.from_pretrained(backbone, split_special_tokens=True)


@given(pairs=st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4), limit=st.integers(8, 40))
def test_tokens_are_those_of_the_tokenizer(tokenizer, pairs, limit):
    for rows in (pairs, [pair[:1] for pair in pairs]):
        columns = [list(column) for column in zip(*rows, strict=True)]
        tokens, truncated = RowTokenizer(tokenizer, limit)(rows)
        expected = tokenizer(*columns, truncation=True, max_length=limit)
        assert [ids.tolist() for ids in tokens] == expected.input_ids
        assert truncated == sum(len(ids) > limit for ids in tokenizer(*columns, verbose=False).input_ids)
        if "token_type_ids" in expected:
            assert tokens.segments(tokenizer.sep_token_id).tolist() == np.concatenate(expected.token_type_ids).tolist()


@given(pairs=st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4))
def test_a_split_pair_is_two_single_texts(tokenizer, pairs):
    tokenizer.model_max_length = 1000
    tokens, _ = RowTokenizer(tokenizer, 1000)(pairs)
    texts = [text for pair in pairs for text in pair]
    assert [ids.tolist() for ids in tokens.split_pairs(tokenizer.sep_token_id)] == tokenizer(texts).input_ids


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
    for predictor.batch_tokens in (1, 100, 10_000):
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
        lambda _, args: encoded.append(len(args[0].packing.outputs.counts))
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


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either `labels` or"),
        ({"labels": ["a", "A "]}, "twice"),
        ({"labels": list(map(str, range(10_001)))}, "2 to 10,000"),
        ({"range": (1, 1)}, "lowest, highest"),
        ({"range": (0, 1), "encoding": "siamese"}, "needs `pair: true`"),
        ({"range": (0, 1), "pair": True, "head": "cosine"}, "needs `encoding: siamese`"),
        ({"range": (0, 1), "pooling": "maen"}, "Did you mean 'mean'"),
    ],
)
def test_an_impossible_task_is_named(options, message):
    with pytest.raises(MinBertError, match=message):
        Task("task", **options)
