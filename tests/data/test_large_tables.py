"""Mapped files, chunks, workers and the cache are for large tables. Here small ones get them all."""

import logging
import pickle
import random
import tracemalloc

import datasets
import numpy as np
import pytest
import torch
from support import tickets, tiny
from support.combinations import CASES, overrides_for
from support.large import as_if_large

from minbert_hf import Recipe, train
from minbert_hf.data import reading
from minbert_hf.data.rows import Rows
from minbert_hf.data.sources import read_sources
from minbert_hf.training.preparation import teacher
from minbert_hf.training.preparation.prepare import prepare

pytestmark = pytest.mark.filterwarnings("error:The given NumPy array is not writable")


@pytest.fixture
def large(monkeypatch, tmp_path):
    return lambda **options: as_if_large(monkeypatch.setattr, tmp_path / "cache", **options)


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def test_rows_behave_as_a_list(large):
    large()
    draw = random.Random(0)
    pairs = [tuple("".join(draw.choices("aé猫🙂 \0", k=draw.randrange(4))) for _ in range(2)) for _ in range(50)]
    indices = np.array(draw.choices(range(50), k=30))
    chosen = [pairs[index] for index in indices]
    rows = Rows.of(pairs, 2)[indices]
    assert (list(rows), rows[-1], rows[3::4]) == (chosen, chosen[-1], chosen[3::4])
    assert list(rows.texts()) == [(text,) for pair in chosen for text in pair]
    assert rows.sizes().tolist() == [len("".join(pair).encode()) for pair in chosen]
    assert rows.digest == Rows.of(chosen, 2).digest != rows.texts().digest
    assert Rows.of([("ab", "c")], 2).digest != Rows.of([("a", "bc")], 2).digest
    assert not list(Rows.of([], 2))


def test_a_copy_of_some_rows_holds_no_others():
    copy = pickle.dumps(Rows.of([("secret",), ("shown",)], 1)[np.array([1])])
    assert b"secret" not in copy
    assert list(pickle.loads(copy)) == [("shown",)]


@pytest.mark.parametrize("case", CASES[:4], ids="+".join)
def test_the_model_is_the_same_to_the_last_bit(recipe_file, case, models, large, tmp_path):
    recipe = Recipe.load(recipe_file, overrides_for(case, models["roberta"], tmp_path))
    large(changes_nothing=True)
    train(recipe, tmp_path / "small")
    large()
    for name in ("cold", "warm"):
        train(recipe, tmp_path / name)
        assert weights(tmp_path / name) == weights(tmp_path / "small")


def test_workers_give_the_same_rows_tokens_and_split(recipe_file, large):
    recipe = Recipe.load(recipe_file, ["tasks.paraphrase.dev=null"])
    alone = prepare(recipe, torch.device("cpu"))
    large(workers=True)
    shared = prepare(recipe, torch.device("cpu"))
    assert shared.record == alone.record
    assert np.array_equal(shared.seen.fingerprints, alone.seen.fingerprints)
    for own, other in zip(shared.plan.streams, alone.plan.streams, strict=True):
        assert np.array_equal(own.losses[0].objective.tokens.ids, other.losses[0].objective.tokens.ids)


@pytest.mark.parametrize("form", ["file", "dataset"])
def test_a_cached_table_is_not_parsed_again_until_it_changes(form, large, tmp_path, monkeypatch, caplog):
    large()
    scans, scan = [], reading._scan
    monkeypatch.setattr(reading, "_scan", lambda *arguments: scans.append(1) or scan(*arguments))

    def read(last, **task):
        columns = {"text": ["a", "b", "c", last], "label": ["x", "", "y", "x"], "other": list("1212")}
        source = datasets.Dataset.from_dict(columns)
        if form == "file":
            source = tiny.write_csv(tmp_path / "rows.csv", [list(columns), *zip(*columns.values(), strict=True)])
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            (raw,) = read_sources(Recipe(backbone="any", train=source, tasks=task or ["label"])).values()
        return list(raw["train"].rows), raw["train"].cells, len(caplog.messages), len(scans)

    assert read("d") == read("d") == ([("a",), ("c",), ("d",)], ["x", "y"], 1, 1)
    assert read("e") == ([("a",), ("c",), ("e",)], ["x", "y"], 1, 2)
    assert read("e", other={})[1:] == (["1", "2"], 0, 3)
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "cache").glob("*/prepared/*/*")} == {0o700}


def test_the_teachers_cache_only_gains_files(ticket_models, backbones, large, tmp_path, monkeypatch):
    large()
    monkeypatch.setattr(teacher, "SAVE_EVERY_ROWS", 8)
    path = tickets.save_recipe(tmp_path, backbones["bert"], 160, distillation={"teacher": str(ticket_models["bert"])})
    states = []
    for tokens in (300, 900):
        prepare(Recipe.load(path, [f"tokens={tokens}", "epochs=null"]), torch.device("cpu"))
        states.append({(file, file.stat().st_mtime_ns) for file in (tmp_path / "cache").glob("*/teachers/**/*.npy")})
    assert set() < states[0] < states[1]


def test_a_further_row_takes_under_a_hundred_bytes(backbones, large, tmp_path):
    large(chunk_rows=200)

    def peak_bytes(count):
        rows = ([f"{number} the cat", "a dog " * 20, number % 2] for number in range(count))
        path = tiny.write_csv(tmp_path / f"{count}.csv", [["text", "text_pair", "label"], *rows])
        dev = tiny.write_csv(tmp_path / "dev.csv", [["text", "text_pair", "label"], ["a", "b", 0]])
        recipe = Recipe(backbone=str(backbones["bert"]), train=path, dev=dev, tasks=["label"], defaults="plain")
        tracemalloc.start()
        prepare(recipe, torch.device("cpu"))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    _, few, many = map(peak_bytes, (100, 5000, 25_000))  # the first pays for imports
    assert (many - few) / 20_000 < 100
