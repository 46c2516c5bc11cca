"""Dev rows that are held out, and the leak guard around them."""

import random

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minbert_hf import MinBertError, Recipe
from minbert_hf.data.corpus import build_corpus
from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.data.sources import read_sources


def corpus_of(**tasks):
    recipe = Recipe(tasks=tasks)
    return build_corpus(recipe, read_sources(recipe), {})


def table(**columns):
    return datasets.Dataset.from_dict(columns)


def assert_no_leak(corpus):
    scored = np.concatenate([fingerprints(dev.rows) for dev in corpus.dev.values()])
    assert not any(np.isin(fingerprints(part.examples.rows), scored).any() for part in corpus.training)


@pytest.mark.parametrize(("tasks", "labelled"), [(5, 1), (48, 1), (20, 0.3)])
def test_tasks_on_one_table_share_one_split(tasks, labelled):
    draw = random.Random(0)
    columns = {
        f"t{n}": [draw.choice("abc") if draw.random() < labelled else None for _ in range(1000)] for n in range(tasks)
    }
    rows = table(text=[f"text {n}" for n in range(1000)], **columns)
    corpus = corpus_of(**{name: {"train": rows} for name in columns})
    assert_no_leak(corpus)
    for part in corpus.training:
        trained, scored = len(part.examples), len(corpus.dev[part.task.name])
        assert trained / (trained + scored) == pytest.approx(0.9, abs=0.001 if labelled == 1 else 0.06)
        assert corpus.summaries[part.name].leaked == 0


def test_tables_with_the_same_texts_share_one_split_too():
    texts = [f"text {n}" for n in range(200)]
    orders = [random.Random(seed).sample(texts, 200) for seed in range(6)]
    corpus = corpus_of(
        **{f"t{n}": {"train": table(text=order, label=["a", "b"] * 100)} for n, order in enumerate(orders)}
    )
    assert [len(part.examples) for part in corpus.training] == [180] * 6


def test_a_task_on_one_text_of_a_pair_shares_the_pairs_split():
    rows = table(one=[f"a {n}" for n in range(200)], two=[f"b {n}" for n in range(200)], label=["x", "y"] * 100)
    single = {"train": {"dataset": rows, "columns": {"text": "one"}}}
    corpus = corpus_of(single=single, pair={"train": {"dataset": rows, "columns": {"text": "one", "text_pair": "two"}}})
    assert [len(part.examples) for part in corpus.training] == [180, 180]


def test_a_task_with_few_labels_still_gets_dev_rows():
    rare = [["a", "b"][n % 2] if n < 8 else None for n in range(300)]
    rows = table(text=[f"text {n}" for n in range(300)], common=["a", "b"] * 150, rare=rare)
    corpus = corpus_of(common={"train": rows}, rare={"train": rows})
    assert len(corpus.dev["rare"]) >= 2
    assert len(corpus.training[0].examples) >= 268


@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from("abcd"), st.sampled_from(["", "!", "."])), max_size=60))
def test_repeats_stay_on_one_side_and_every_class_keeps_a_row(repeats):
    rows = [(f"Text {n}", "ab"[n % 2]) for n in range(30)] + [(f"again {n}{end}", label) for n, label, end in repeats]
    texts, labels = zip(*rows, strict=True)
    corpus = corpus_of(task={"train": table(text=texts, label=labels)})
    assert_no_leak(corpus)
    assert len(corpus.training[0].examples) + len(corpus.dev["task"]) == len(rows)
    assert len(set(corpus.training[0].examples.labels)) == len(set(labels))


@pytest.mark.parametrize("options", [{"labels": ["a", "b", "c", "d"]}, {"dev": table(text=["Only!"], label=["c"])}])
def test_a_class_with_no_training_row_is_an_error(options):
    rows = table(text=[*(f"text {n}" for n in range(20)), "only"], label=[*"ab" * 10, "c"])
    with pytest.raises(MinBertError, match=r"no training row of the class '[cd]'"):
        corpus_of(task={"train": rows, **options})


def test_pairs_follow_the_split_of_a_task_on_their_repeated_first_text():
    questions = [f"question {n // 10}" for n in range(1000)]
    rows = table(
        one=questions, two=[f"page {n}" for n in range(1000)], pair=["x", "y"] * 500, single=[*"a" * 10, *"b" * 10] * 50
    )
    pair = {"train": {"dataset": rows, "columns": {"text": "one", "text_pair": "two"}}}
    corpus = corpus_of(pair=pair, single={"train": {"dataset": rows, "columns": {"text": "one"}}})
    assert [len(part.examples) for part in corpus.training] == pytest.approx([900, 900], abs=15)


@pytest.mark.parametrize("seed", range(12))
def test_a_later_tasks_rare_class_is_scored(seed):
    rows = table(
        text=[f"text {n}" for n in range(1000)], even=["a", "b"] * 500, spam=[n % 50 == 7 for n in range(1000)]
    )
    recipe = Recipe(tasks={"even": {"train": rows}, "spam": {"train": rows}}, seed=seed)
    dev = build_corpus(recipe, read_sources(recipe), {}).dev["spam"]
    assert dev.labels.any()
    assert len(dev) <= 101
