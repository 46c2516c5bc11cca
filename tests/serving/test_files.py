"""What `predict` and `embed` write."""

import json
import sys

import pandas as pd
import pytest
from support import tiny
from support.workers import fresh_python
from transformers import AutoTokenizer

from minbert_hf import MinBertForMultitask, Predictor, Task


def strict_json(line):
    return json.loads(line, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


READERS = {
    "jsonl": lambda path: pd.read_json(path, lines=True),
    "csv": pd.read_csv,
    "parquet": pd.read_parquet,
}


@pytest.fixture
def rows(tmp_path):
    return tiny.write_csv(tmp_path / "in.csv", [["id", "text"], [1, "a cat"], [2, ""], [3, "ดีมาก"], [4, " "]])


@pytest.mark.parametrize("suffix", READERS)
def test_rows_without_an_answer_stay_and_are_counted(minbert, model, rows, suffix):
    output = rows.with_name(f"out.{suffix}")
    assert "2 empty, 1 unreadable" in minbert("predict", model, rows, "--task", "sentiment", "--output", output).err
    written = READERS[suffix](output)
    assert written["problem"].fillna("").tolist() == ["", "empty", "unreadable", "empty"]
    assert written["label"].isna().tolist() == written["score"].isna().tolist() == [False, True, True, True]


def test_embeddings_and_leaderboards_count_such_rows_too(minbert, model, rows):
    assert "2 empty, 1 unreadable" in minbert("embed", model, rows, "--output", rows.with_name("out.parquet")).err
    assert pd.read_parquet(rows.with_name("out.parquet"))["problem"].notna().tolist() == [False, True, True, True]
    assert "2 empty, 1 unreadable" in minbert("predict", model, rows, "--task", "sentiment", "--leaderboard").err


def test_top_k_gives_ranked_columns(minbert, model, rows):
    minbert("predict", model, rows, "--task", "sentiment", "--top-k", 2, "--output", rows.with_name("out.csv"))
    (answer,) = Predictor.from_pretrained(model).predict("sentiment", ["a cat"], top_k=2)
    written = pd.read_csv(rows.with_name("out.csv"))
    assert list(written) == ["id", "text", "label", "score", "label_2", "score_2", "problem"]
    assert [written["label"][0], written["label_2"][0]] == list(answer["probabilities"])


@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet"])
def test_numbers_that_json_lacks_become_null(minbert, model, tmp_path, name):
    (tmp_path / "in.jsonl").write_text('{"id": NaN, "text": NaN}\n{"id": 1e999, "text": "cat", "more": [-Infinity]}\n')
    columns = {"id": [float("nan"), float("inf")], "text": [None, "cat"], "more": [[], [float("-inf")]]}
    pd.DataFrame(columns).to_parquet(tmp_path / "in.parquet")
    printed = minbert("predict", model, tmp_path / name, "--task", "sentiment").out
    minbert("predict", model, tmp_path / name, "--task", "sentiment", "--output", tmp_path / "out.jsonl")
    for text in (printed, (tmp_path / "out.jsonl").read_text()):
        first, second = map(strict_json, text.splitlines())
        assert (first["id"], first["problem"], second["id"]) == (None, "empty", None)
    assert second["more"] == [None]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
@pytest.mark.parametrize("command", ["predict --task sentiment --output out.csv", "embed --output out.npy"])
def test_a_replaced_file_keeps_its_mode(minbert, model, rows, monkeypatch, mode, command):
    monkeypatch.chdir(rows.parent)
    name, *options = command.split()
    output = rows.with_name(options[-1])
    output.touch()
    output.chmod(mode)
    assert minbert(name, model, rows, *options).code == 0
    assert output.stat().st_mode & 0o777 == mode


PEAK = """
import re, sys
from minbert_hf.cli import app
model, few, many = sys.argv[1:]
peaks = []
for rows in (few, many):
    app(["predict", model, rows, "--output", rows + ".csv"], standalone_mode=False)
    peaks.append(int(re.search(r"VmHWM:.*?([0-9]+)", open("/proc/self/status").read())[1]))
print((peaks[1] - peaks[0]) // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts memory as Linux does")
def test_memory_stays_level_with_many_classes(backbones, tmp_path):
    task = Task("wide", labels=[f"class {number}" for number in range(10_000)])
    MinBertForMultitask.from_pretrained(backbones["bert"], tasks=[task]).save_pretrained(tmp_path / "wide")
    AutoTokenizer.from_pretrained(backbones["bert"]).save_pretrained(tmp_path / "wide")
    for name, count in {"few": 10, "many": 900}.items():
        (tmp_path / name).write_text("".join(f"cat {number}\n" for number in range(count)))
    assert int(fresh_python("-c", PEAK, tmp_path / "wide", tmp_path / "few", tmp_path / "many").stdout) < 250
