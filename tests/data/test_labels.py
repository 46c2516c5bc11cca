"""Cells that a program wrote for a missing label."""

import json

import pytest
from support import tiny

PLACEHOLDERS = ["#N/A", "NaN", "nan", "N/A", "<NA>", "NULL", "#VALUE!", "#DIV/0!", "#NV", "\\N"]


@pytest.fixture
def gaps(tmp_path):
    def write(task):
        header, *rows = tiny.corpus(40, seed=3)[task]
        for row, cell in zip(rows, PLACEHOLDERS, strict=False):
            row[-1] = cell
        return tiny.write_csv(tmp_path / "gaps.csv", [header, *rows])

    return write


@pytest.mark.parametrize("task", ["sentiment", "similarity"])
def test_placeholders_are_rows_without_a_label(fit, gaps, minbert, tmp_path, task):
    source = fit(f"tasks.{task}.train={gaps(task)}").sources[f"{task}.train"]
    assert (source.rows, source.unlabelled) == (30, 10)
    summary = json.loads(minbert("evaluate", tmp_path / "run", gaps(task), "--task", task, "--json").out)
    assert (summary["rows"], summary["skipped"]) == (30, 10)


def test_a_placeholder_that_is_listed_is_a_class(fit, gaps):
    record = fit(f"tasks.sentiment.train={gaps('sentiment')}", "tasks.sentiment.labels=[bad, fine, good, n/a]")
    assert (record.sources["sentiment.train"].rows, record.sources["sentiment.train"].unlabelled) == (31, 9)


def test_none_is_a_class_and_the_run_says_so(fit, tmp_path, caplog):
    for file in tmp_path.glob("sentiment-*.csv"):
        file.write_text(file.read_text().replace(",fine", ",None"))
    assert fit().sources["sentiment.train"].rows == 48
    assert "'None' is taken as a class" in caplog.text
