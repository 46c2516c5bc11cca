"""From a recipe's sources to checked rows: classes, held-out splits and the leak guard."""

from collections import Counter

import datasets
import pytest
from support import tiny

from minbert_hf import MinBertError, Recipe
from minbert_hf.data.corpus import build_corpus
from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.data.leaks import LeakGuard
from minbert_hf.data.reading import read_texts
from minbert_hf.data.rows import Rows
from minbert_hf.data.sources import read_sources
from minbert_hf.tables.files import open_table


def corpus_of(**recipe):
    recipe = Recipe(**recipe)
    return build_corpus(recipe, read_sources(recipe), {})


def table(header, *rows):
    return datasets.Dataset.from_dict(dict(zip(header.split(), map(list, zip(*rows, strict=True)), strict=True)))


def test_fingerprints_line_up_with_the_rows_that_the_guard_keeps():
    rows = [("one", "a"), ("held out", "b"), ("two", "b")]
    corpus = corpus_of(tasks={"task": {"train": table("text label", *rows), "dev": table("text label", rows[1])}})
    assert corpus.training[0].fingerprints.tolist() == fingerprints(Rows.of([("one",), ("two",)], 1)).tolist()


def test_the_guard_ignores_case_punctuation_and_pair_order():
    guard = LeakGuard([Rows.of([("It 's `` fine '' .",), ("कि",)], 1), Rows.of([("Who is he?", "Where is it?")], 2)])
    leaking = [('it\'s "FINE"',), ("where is it", "WHO IS HE"), ("who is he",)]
    safe = [("It's finer",), ("Who is he?", "Who is she?"), ("का",)]
    assert [len(guard.safe(fingerprints(Rows.of([row], len(row))))) for row in leaking + safe] == [0, 0, 0, 1, 1, 1]


def test_rows_of_any_tasks_dev_or_test_split_are_dropped_and_counted(tmp_path):
    tiny.write_csv(tmp_path / "other-test-student.csv", [["id", "sentence1", "sentence2"], [1, "g", "h"]])
    pairs = [("a", "b", 1), ("D!", "c", 0), ("e", "f", 1), ("g", "h", 0), ("i", "j", 1), ("k", "l", 0), ("o", "p", 1)]
    first = {"train": table("text text_pair label", *pairs), "dev": table("text text_pair label", ("a", "b", 1))}
    second = {
        "range": (0, 5),
        "train": table("text text_pair score", ("x", "y", 1.0)),
        "dev": table("text text_pair score", ("c", "d", 1.0), ("m", "n", 2.0), ("j", "i", None)),
        "test": table("text text_pair", ("e", "f")),
    }
    corpus = corpus_of(tasks={"first": first, "second": second}, data_dir=tmp_path)
    assert list(corpus.training[0].examples.rows) == [("k", "l"), ("o", "p")]
    assert (corpus.summaries["first.train"].leaked, corpus.summaries["second.dev"].unlabelled) == (5, 1)


def test_classes_are_found_and_a_stratified_dev_split_is_held_out():
    labels = ["Billing"] * 60 + ["billing "] * 20 + ["bug"] * 19 + ["rare"]
    tasks = {"queue": {"train": table("text label", *((f"text {n}", label) for n, label in enumerate(labels)))}}
    corpus = corpus_of(tasks=tasks)
    assert (corpus.tasks["queue"].labels, corpus.tasks["queue"].pair) == (["Billing", "bug", "rare"], False)
    assert Counter(corpus.dev["queue"].labels) == {0: 8, 1: 2}
    assert len({*corpus.dev["queue"].rows, *corpus.training[0].examples.rows}) == 100
    assert (
        list(corpus_of(tasks=tasks).dev["queue"].rows)
        == list(corpus.dev["queue"].rows)
        != list(corpus_of(tasks=tasks, seed=1).dev["queue"].rows)
    )


@pytest.mark.parametrize(
    "labels", [["not duplicate", "duplicate"], ["No", "Yes"], ["non-toxic", "toxic"], ["FALSE", "TRUE"]]
)
def test_no_comes_before_yes(labels):
    rows = table("text label", *((f"t{n}", labels[1 - n % 2]) for n in range(20)))
    corpus = corpus_of(tasks={"t": {"train": rows, "dev": table("text label", ("x", 1)), "metric": "f1"}})
    assert (corpus.tasks["t"].labels, corpus.dev["t"].labels.tolist()) == (labels, [1])


def test_numbers_as_class_names_are_not_places():
    rows = table("text label", *((f"t{n}", ["10", "2.0", "1"][n % 3]) for n in range(30)))
    corpus = corpus_of(tasks={"stars": {"train": rows, "dev": table("text label", ("x", 1), ("y", 10))}})
    assert (corpus.tasks["stars"].labels, corpus.dev["stars"].labels.tolist()) == (["1", "2", "10"], [0, 2])


def test_a_datasets_class_numbers_follow_their_names():
    rows = table("text label", ("a", 0), ("b", 1), ("c", -1)).cast_column(
        "label", datasets.ClassLabel(names=["yes", "no"])
    )
    corpus = corpus_of(tasks={"t": {"labels": ["no", "yes"], "train": rows, "dev": table("text label", ("d", "no"))}})
    assert corpus.training[0].examples.labels.tolist() == [1, 0]


def test_a_sources_scale_is_mapped_onto_the_tasks():
    sick = {
        "dataset": table("sentence_A sentence_B relatedness_score", ("a", "b", 1), ("c", "d", 3), ("e", "f", 5)),
        "range": (1, 5),
    }
    own = table("text text_pair score", *((f"x{n}", "y", n % 6) for n in range(20)))
    corpus = corpus_of(tasks={"sts": {"range": (0, 5), "train": own, "extra": {"sick": sick}}})
    assert corpus.training[1].examples.labels.tolist() == [0, 2.5, 5]


def test_all_unreadable_sources_are_reported_at_once():
    with pytest.raises(MinBertError, match=r"one\.csv does not exist\. .*two\.csv does not exist"):
        corpus_of(tasks={"a": {"train": "one.csv"}, "b": {"train": "two.csv"}})


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["0.5", "1.5", "2.5", "high"], {"kind": "regression"}, "row 4: the label 'high' is not a number"),
        (["a", "A"], {}, "at least two different labels"),
        (["spam", "ham"], {"metric": "f1"}, "which of .* means yes"),
        (["spam", "ham"], {"dev": table("text label", ("x", 1))}, "the label 1 is not one of"),
        (["a", "b"], {"kind": "regression"}, "at least two different scores"),
        (["a", "b", "c"], {"tune_threshold": True}, "exactly two classes"),
        (["spam", "ham"], {"class_weights": {"spma": 2}}, "Did you mean 'spam'"),
        (["a", "b"], {"dev": table("text label", *((f"T{n}.", "a") for n in range(20)))}, "all 20 also occur"),
    ],
)
def test_a_task_that_cannot_be_trained_is_named(labels, options, message):
    rows = table("text label", *((f"t{n}", labels[n % len(labels)]) for n in range(20)))
    with pytest.raises(MinBertError, match=message):
        corpus_of(tasks={"t": {"train": rows, **options}})


def test_the_sample_is_whole_and_shares_no_row_with_the_public_sets(public_data):
    public = []
    for path in [*public_data.glob("*.?sv"), *public_data.glob("*.txt")]:
        with open_table(path) as source:
            public.append(read_texts(source))
    tables = [raw.rows for task in read_sources(Recipe.load("quickstart")).values() for raw in task.values()]
    guard = LeakGuard(public)
    assert sum(len(guard.safe(fingerprints(rows))) for rows in tables) == sum(map(len, tables)) == 1410


def test_a_local_folder_is_not_taken_for_a_hub_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private/rows").mkdir(parents=True)
    with pytest.raises(MinBertError, match="is a local path"):
        corpus_of(tasks={"t": {"train": {"hub": "private/rows"}}})
