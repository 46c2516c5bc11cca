"""A run knows which rows it trained on."""

import json

import pytest
from support import tiny

from minbert_hf import export
from minbert_hf.data.seen import SEEN_FILE
from minbert_hf.evaluation.record import read_seen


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


def test_a_loss_on_pairs_marks_no_single_text_as_seen(fit, tmp_path):
    fit("epochs=0.25", "objectives.e={loss: cosent}")
    assert len(read_seen(tmp_path / "run").fingerprints) == 12 + 48 + 48
