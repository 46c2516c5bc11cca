"""A run knows which rows it trained on, and prepares many rows only once."""

import json

import numpy as np
import pytest
from support import tiny

from minbert_hf import Predictor, export
from minbert_hf.data import cache
from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.data.seen import SEEN_FILE
from minbert_hf.evaluation.record import read_seen
from minbert_hf.model.tokenization import RowTokenizer


def test_a_fingerprint_ignores_spelling_and_order_and_never_changes():
    rows = [("Who won?", "Café"), ("CAFÉ!", "who  won"), ("Who won?", "Cafe"), ("Who won? Café",)]
    first, respelt, other, joined = fingerprints(rows).tolist()
    assert first == respelt == 6988092348907585810
    assert len({first, other, joined}) == 3


def test_evaluate_counts_seen_rows_and_scores_the_rest(minbert, model, tmp_path):
    header, *trained = tiny.corpus(48, seed=1)["similarity"]
    fresh = tiny.corpus(9, seed=7)["similarity"][1:]
    respelt = [[second.upper(), f"{first}!", score] for first, second, score in trained[:5]]

    def evaluate(rows, *options):
        file = tiny.write_csv(tmp_path / "rows.csv", [header, *rows])
        return minbert("evaluate", model, file, "--task", "similarity", *options).out

    both, rest, seen = (json.loads(evaluate(rows, "--json")) for rows in (respelt + fresh, fresh, respelt))
    assert (both["rows"], both["seen"], rest["seen"], seen["unseen"]) == (14, 5, 0, {"rows": 0})
    assert both["unseen"] == pytest.approx({name: rest[name] for name in both["unseen"]}, abs=1e-5)
    assert f"trained on 5 of these rows. The rest: rows 9, pearson {rest['pearson']:.3f}" in evaluate(respelt + fresh)


def test_only_drawn_rows_count_and_a_later_run_inherits_them(fit, tmp_path):
    fit("epochs=0.25", output="first")
    fit("epochs=0.25", "seed=1", f"backbone={tmp_path / 'first'}", output="second")
    first, second = (set(read_seen(tmp_path / name).fingerprints) for name in ("first", "second"))
    assert len(first) == 3 * 12
    assert first < second


def test_fingerprints_stay_in_the_run_folder(model, tmp_path):
    assert (model / SEEN_FILE).exists()
    export(model, tmp_path / "stock")
    assert not list(tmp_path.rglob(SEEN_FILE))


def test_cached_rows_train_the_same_model_without_being_tokenised_again(fit, tmp_path, monkeypatch):
    fit(output="plain")
    monkeypatch.setattr(cache, "FEWEST_ROWS", 40)  # the training sets, and not the dev sets
    monkeypatch.setattr("minbert_hf.training.readability.SAMPLED_ROWS", 10)
    sizes, tokenize = [], RowTokenizer.__call__
    monkeypatch.setattr(RowTokenizer, "__call__", lambda self, rows: sizes.append(len(rows)) or tokenize(self, rows))
    for output, overrides, tokenised in [("cold", [], 3), ("warm", [], 0), ("shorter", ["max_length=8"], 3)]:
        sizes.clear()
        fit(*overrides, output=output)
        assert sum(size >= 40 for size in sizes) == tokenised
    plain, warm = (Predictor.from_pretrained(tmp_path / name).embed(tiny.TEXTS) for name in ("plain", "warm"))
    assert np.array_equal(plain, warm)


def test_a_damaged_or_unwritable_cache_is_computed_again(tmp_path, monkeypatch):
    rows = [(noun,) for noun in tiny.NOUNS]
    plain = fingerprints(rows)
    monkeypatch.setattr(cache, "FEWEST_ROWS", 1)
    monkeypatch.setattr(cache, "cached_assets_path", lambda *_: tmp_path)
    fingerprints(rows)
    (tmp_path / "arrays.safetensors").write_bytes(b"half")
    assert np.array_equal(fingerprints(rows), plain)
    monkeypatch.setattr(cache, "cached_assets_path", lambda *_: tmp_path / "missing")
    assert np.array_equal(fingerprints(rows), plain)
