"""Every contender runs and counts its work. Speed is never tested."""

import importlib
import sys
from pathlib import Path

import pytest
from support import tiny


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    yield importlib.import_module("run")
    for name in ("run", "harness", "serving", "training"):
        del sys.modules[name]


def test_peers_are_credited_with_the_same_tokens(benchmarks, backbones, tmp_path):
    benchmarks.save_models(str(backbones["bert"]), tmp_path)
    pairs = benchmarks.read_pairs(tiny.write_csv(tmp_path / "pairs.csv", tiny.corpus(64, seed=0)["similarity"]))
    setting = benchmarks.Setting(tmp_path / "model", tmp_path / "stock", pairs, 64, "cpu")
    for name, contenders in benchmarks.RACES.items():
        own, *others = (start(setting)() for label, start in contenders.items() if "cap" not in label)
        assert others == pytest.approx([own] * len(others), rel=0.05 if name == "training" else 0)


def test_a_ratio_is_the_median_of_the_rounds_ratios(benchmarks):
    result = sys.modules["harness"].Result
    results = {"ours": result([10, 20, 90], 1), "peer": result([5, 5, 30], 2)}
    assert benchmarks.table("race", "rate", results).splitlines()[-1] == "| peer | 5 | 3.00 | 2 |"
