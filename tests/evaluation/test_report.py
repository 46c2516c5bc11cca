"""What `evaluate` scores, and what it says."""

import json
import shutil

import pytest
from support import tiny


def scores(minbert, model, file, task):
    result = minbert("evaluate", model, file, "--task", task, "--json")
    return json.loads(result.out) if result.code == 0 else result.err


def answered(minbert, model, file, task, suffix="csv"):
    output = file.with_name(f"{file.stem}-answered.{suffix}")
    assert minbert("predict", model, file, "--task", task, "--output", output).code == 0
    return output


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("task", ["similarity", "sentiment"])
def test_the_true_column_of_predicts_output_is_scored(minbert, model, tmp_path, task, suffix):
    file = tiny.write_csv(tmp_path / "rows.csv", tiny.corpus(20, seed=4)[task])
    once = answered(minbert, model, file, task, suffix)
    for output in (once, answered(minbert, model, once, task, suffix)):
        assert scores(minbert, model, output, task) == scores(minbert, model, file, task)


@pytest.mark.parametrize("task", ["similarity", "sentiment"])
def test_answers_alone_are_never_scored(minbert, model, tmp_path, task):
    header, *rows = tiny.corpus(20, seed=4)[task]
    file = tiny.write_csv(tmp_path / "rows.csv", [[*header[:-1], "gold"], *rows])
    message = scores(minbert, model, answered(minbert, model, file, task), task)
    assert "holds a model's answers" in message
    assert "'gold'" in message


def test_the_models_own_scores_are_known_without_their_neighbours(minbert, model, tmp_path):
    file = tiny.write_csv(tmp_path / "rows.csv", [row[:2] for row in tiny.corpus(20, seed=4)["similarity"]])
    lines = answered(minbert, model, file, "similarity").read_text().splitlines()
    file.write_text("".join(",".join(line.split(",")[:3]) + "\n" for line in lines))
    assert "this model's own answers" in scores(minbert, model, file, "similarity")


def test_rows_without_an_answer_are_counted_and_not_scored(minbert, fit, tmp_path):
    file = tmp_path / "sentiment-dev.csv"
    file.write_text(file.read_text() + ",good\nดีมาก,bad\n😀,bad\n")
    result, summary = fit().results["sentiment"], scores(minbert, tmp_path / "run", file, "sentiment")
    assert (summary["rows"], summary["empty"], summary["unreadable"]) == (13, 1, 2)
    assert (result.rows, result.score) == (13, summary["accuracy"])


def test_the_caveat_about_quora_is_given_only_with_quora(minbert, recipe_file, backbones, tmp_path):
    backbone = shutil.copytree(backbones["bert"], tmp_path / "all-MiniLM-L6-v2")
    pairs = tmp_path / "paraphrase-dev.csv"
    quora = shutil.copy(pairs, tmp_path / "quora-dev.csv")
    for name, dev in {"other": pairs, "with": quora}.items():
        run, overrides = tmp_path / name, [f"backbone={backbone}", f"tasks.paraphrase.dev={dev}"]
        printed = minbert("train", recipe_file, "--output", run, *overrides).out
        saved = [(run / file).read_text() for file in ("README.md", "config.json")]
        assert {"saw Quora" in text for text in (printed, *saved)} == {dev == quora}
        told = ["saw Quora" in minbert("evaluate", run, file, "--task", "paraphrase").err for file in (pairs, quora)]
        assert told == [False, True]


def test_the_answers_of_top_k_1_are_never_scored(minbert, model, tmp_path):
    rows, output = tiny.corpus(20, seed=4)["sentiment"], tmp_path / "out.csv"
    for width, expected in {1: "holds a model's answers", 2: "accuracy"}.items():
        file = tiny.write_csv(tmp_path / "rows.csv", [row[:width] for row in rows])
        minbert("predict", model, file, "--task", "sentiment", "--top-k", 1, "--output", output)
        assert expected in scores(minbert, model, output, "sentiment")
    assert scores(minbert, model, output, "sentiment") == scores(minbert, model, file, "sentiment")


def test_the_apostrophes_in_predicts_output_are_no_part_of_its_texts(minbert, model, tmp_path):
    header, *rows = tiny.corpus(20, seed=4)["similarity"]
    file = tiny.write_csv(tmp_path / "rows.csv", [header, *([f"@{a}", f"={b}", score] for a, b, score in rows)])
    output = answered(minbert, model, file, "similarity")
    assert scores(minbert, model, output, "similarity") == scores(minbert, model, file, "similarity")
