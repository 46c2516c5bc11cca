"""Every implementation runs and counts its work. Speed is never tested."""

import importlib
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import tickets, tiny

FOLDER = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def benchmarks(monkeypatch):
    """Its modules, with all that they would start apart run in this process."""
    monkeypatch.syspath_prepend(FOLDER)
    names = {path.stem for path in FOLDER.glob("*.py")} - {"litserve_peer"}  # LitServe is no test dependency
    modules = {name: importlib.import_module(name) for name in names}
    for module in modules.values():
        monkeypatch.setattr(module, "apart", lambda function, *arguments: function(*arguments), raising=False)
    yield SimpleNamespace(**modules)
    modules["training"].WHOLE_RUN.close()
    for name in modules:
        del sys.modules[name]


def cells(table):
    return [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]


def test_peers_get_the_same_tokens_and_weights(benchmarks, backbones, tmp_path, monkeypatch):
    monkeypatch.setattr(benchmarks.int8_peers, "find_spec", lambda name: None)  # OpenVINO is no test dependency
    pairs = benchmarks.inputs.rows_of(tiny.write_csv(tmp_path / "pairs.csv", tiny.corpus(200, seed=0)["similarity"]))
    setting = benchmarks.harness.Setting(tmp_path, pairs, 64, "cpu")
    benchmarks.run.save_forms(str(backbones["bert"]), str(backbones["bert"]), setting, set(benchmarks.run.COMPARISONS))
    own, *trainers, _ = (start(setting)() for start in benchmarks.training.implementations("fp32").values())
    assert trainers == pytest.approx([own, own], rel=0.15)
    for comparison in benchmarks.run.COMPARISONS[1:]:
        assert len({start(setting)() for start in benchmarks.serving.implementations(comparison, "cpu").values()}) == 1
    exact = benchmarks.serving.Predictor.from_pretrained(tmp_path / "model").logits("pair", pairs)
    assert benchmarks.int8_peers.onnx_runtime(setting, True)(pairs) == pytest.approx(exact, abs=0.1)


def test_every_interface_and_objective_is_timed(benchmarks, backbones, tmp_path):
    setting, texts = benchmarks.harness.Setting(tmp_path, [], 64, "cpu"), benchmarks.inputs.Texts.read(None)
    suite = benchmarks.run.Benchmarks(setting, texts, str(backbones["bert"]), None, rounds=1, many=100)
    for part, shape in {"interfaces": (9, 4), "objectives": (7, 5), "growth": (2, 2)}.items():
        figures = [[float(cell.replace(",", "")) for cell in row[1:]] for row in cells(suite.measure(part))]
        assert (len(figures), len(figures[0])) == shape
        assert min(map(min, figures)) > 0


def test_large_tables_are_prepared_twice_and_their_memory_is_watched(benchmarks, backbones, tmp_path, monkeypatch):
    result, megabytes = benchmarks.scale.watched(partial(time.sleep, 0.1))
    assert (result, megabytes > 10) == (None, True)
    peaks = iter([10, 9, 10.009, 9, 9, 10.189])
    monkeypatch.setattr(benchmarks.scale, "watched", lambda function: (function(), next(peaks)))
    model = benchmarks.inputs.save_untrained(str(backbones["bert"]), tmp_path / "model")
    rows = cells(benchmarks.scale.large_tables(model, benchmarks.inputs.Texts.read(None), many=10))
    assert [(row[0], row[-1].strip(" |")) for row in rows[1:]] == [("100", "100"), ("1,000", "200")]


def test_time_to_quality_stops_at_the_first_budget_that_is_enough(benchmarks, backbones, course_folder, monkeypatch):
    monkeypatch.setattr(benchmarks.quality, "OUR_EPOCHS", (1, 2))
    stock, *ours = cells(benchmarks.quality.compare(str(backbones["bert"]), course_folder, course_folder, "cpu"))
    assert [len(row[1].split(" / ")) for row in (stock, *ours)] == [3] * (1 + len(ours))
    assert (len(ours) == 1) == (float(ours[0][2]) >= float(stock[2]))


def test_a_ratio_is_the_median_of_the_rounds_ratios(benchmarks):
    result = benchmarks.harness.Result
    results = {"minbert": result([10, 20, 90], 1), "peer": result([5, 5, 30], 2)}
    assert cells(benchmarks.harness.ratios("comparison", results))[-1] == ["peer", "5", "3.00", "2"]


def test_one_pass_and_its_peers_count_the_same_tokens(benchmarks, backbones, tmp_path, monkeypatch):
    monkeypatch.setattr(benchmarks.int8_peers, "find_spec", lambda name: None)
    texts = [row["text"] for row in tickets.rows(200, seed=0)]
    setting = benchmarks.harness.Setting(tmp_path, texts, 192, "cpu", "valence")
    benchmarks.one_pass.save_forms(str(backbones["bert"]), setting)
    for implementations in benchmarks.one_pass.comparisons().values():
        own, *others = (start(setting)() for start in implementations.values())
        assert others == pytest.approx([own] * len(others), rel=0.15)


def test_each_kind_of_task_is_scored_against_its_best_peer(benchmarks, backbones, tmp_path, monkeypatch):
    kinds = dict(zip(tickets.TASKS, ["classification", "regression", "multilabel", "spans"], strict=True))
    monkeypatch.setattr(benchmarks.table_quality, "SETS", {"tickets": benchmarks.table_peers.TableSet(".jsonl", kinds)})
    monkeypatch.setattr(benchmarks.table_quality, "LEARNING_RATES", (1e-7, 1e-2))
    (tmp_path / "tickets").mkdir()
    for seed, split in enumerate(["train", "dev"]):
        tickets.write_lines(tmp_path / f"tickets/{split}.jsonl", tickets.rows(48, seed))
    rows = cells(benchmarks.table_quality.compare(str(backbones["bert"]), tmp_path, tmp_path / "runs", "cpu"))
    assert [row[1] for row in rows[:4]] == ["accuracy", "pearson", "micro_f1", "f1"]
    tried = [[float(entry.split()[0]) for entry in row[3].split(", ")] for row in rows[:4]]
    assert [float(row[4]) for row in rows[:4]] == list(map(max, tried))
    assert tried[3][0] < 0.5 < tried[3][1]


@pytest.fixture
def small_cases(benchmarks, tmp_path, monkeypatch):
    for seed, split in enumerate(["train", "dev"]):
        tiny.write_csv(tmp_path / f"{split}.csv", tiny.corpus(40, seed)["sentiment"])
    cases = {"tiny": benchmarks.small_tables.Case("{}.csv", ("text", "label"), 10, by_class=True)}
    monkeypatch.setattr(benchmarks.small_tables, "CASES", cases)
    monkeypatch.setattr(benchmarks.backbones, "CASES", ("tiny",))


@pytest.mark.usefixtures("small_cases")
def test_each_method_on_a_small_table_is_scored_once(benchmarks, backbones, tmp_path, monkeypatch):
    monkeypatch.delitem(benchmarks.small_tables.METHODS, "SetFit")  # which is no test dependency
    arguments = str(backbones["bert"]), tmp_path, tmp_path / "runs", "cpu", 1
    table = benchmarks.small_tables.compare(*arguments)
    scores = [float(score) for cell in cells(table)[0][1:] for score in cell.split(" / ")]
    assert len(scores) == 3 * 5
    assert 0 <= min(scores) <= max(scores) <= 1
    assert benchmarks.small_tables.compare(*arguments) == table


@pytest.mark.usefixtures("small_cases")
def test_backbones_and_learning_rates_are_tried(benchmarks, backbones, tmp_path, monkeypatch):
    backbone = str(backbones["bert"])
    monkeypatch.setattr(benchmarks.backbones, "PLAIN_BACKBONE", backbone)
    monkeypatch.setattr(benchmarks.backbones, "SHORT_RUNS", [("tiny", "epochs=1")])
    trials = benchmarks.backbones.Trials(tmp_path, tmp_path / "runs", "cpu")
    assert [row[0] for row in cells(trials.by_accuracy([backbone]))] == [backbone, f"{backbone}, defaults=plain"]
    ((_, *accuracies),) = cells(trials.by_learning_rate([backbone]))
    assert [0 <= float(accuracy) <= 1 for accuracy in accuracies] == [True] * 2


def test_a_long_text_has_the_same_tokens_on_both_sides(benchmarks, backbones, tmp_path):
    setting = benchmarks.harness.Setting(tmp_path, [], 64, "cpu")
    setting = benchmarks.backbones.with_backbone(setting, str(backbones["modernbert"]))
    assert {benchmarks.backbones.read_long(setting, "cat " * 10, is_ours)() for is_ours in (True, False)} == {42}


def test_the_mixed_load_gets_no_wrong_answer(benchmarks, backbones, tmp_path):
    folder = benchmarks.inputs.save_untrained(str(backbones["bert"]), tmp_path)
    texts = [row["text"] for row in tickets.rows(30, seed=0)]
    counts = dict(cells(benchmarks.http_load.soak(folder, texts, seconds=2)))
    assert counts["wrong"] == counts["status 500"] == "0"
    assert "0" not in (counts["right"], counts["dropped"], counts["status 400"])


def test_both_sides_of_another_table_are_scored(benchmarks, backbones, course_folder, monkeypatch):
    cases = {name: case for name, case in benchmarks.other_tables.CASES.items() if name.startswith("STS")}
    monkeypatch.setattr(benchmarks.other_tables, "CASES", cases)
    table = benchmarks.other_tables.compare(str(backbones["bert"]), course_folder, course_folder / "runs", "cpu")
    ((_, metric, *scores),) = cells(table)
    assert metric == "pearson"
    assert [-1 <= float(score) <= 1 for score in scores] == [True, True]
