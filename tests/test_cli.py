import io
import json
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import f1_score
from support import tiny

from minbert_hf import Predictor
from minbert_hf.serving import input_rows

ROWS = [
    ["id", "Text", "label", "note"],
    ["007", "a lovely film", "good", "=1+1"],
    ["8", "dull", "bad", "None"],
    ["9", "cat", "", "-2"],
]


@pytest.fixture
def table(tmp_path):
    return tiny.write_csv(tmp_path / "in.csv", ROWS)


@pytest.fixture
def expected(model):
    return Predictor.from_pretrained(model).predict("sentiment", [row[1] for row in ROWS[1:]])


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_train_prints_scores_examples_and_a_next_command_that_runs(minbert, recipe_file, tmp_path, monkeypatch):
    result = minbert(
        "train", recipe_file, "tasks.sentiment.examples=[it's a film]", "--output", tmp_path / "my run", "seed=3"
    )
    assert result.code == 0
    assert "similarity: rows 13, pearson" in result.out
    assert "sentiment: it's a film -> " in result.out
    assert "dropped 0 that also occur" in result.err
    _, row, _, _, *arguments = shlex.split(result.out.splitlines()[-1])
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(row.encode())))
    assert lines(minbert(*arguments).out)[0]["label"] in tiny.MOODS


def test_predict_prints_one_line_a_row_with_its_id(minbert, model, table, expected):
    result = minbert("predict", model, table, "--task", "sentiment")
    assert lines(result.out) == [{"id": row[0], **answer} for row, answer in zip(ROWS[1:], expected, strict=True)]
    assert result.err == ""


def test_chunks_keep_the_order_and_give_one_notice(minbert, model, tmp_path, monkeypatch):
    monkeypatch.setattr(input_rows, "CHUNK_ROWS", 3)
    texts = [f"{noun} " * (1 + 30 * (n % 4)) for n, noun in enumerate(tiny.NOUNS)]
    (tmp_path / "in.txt").write_text("\n".join(texts))
    result = minbert("predict", model, tmp_path / "in.txt", "--task", "sentiment")
    scores = [answer["score"] for answer in Predictor.from_pretrained(model).predict("sentiment", texts)]
    assert [answer["score"] for answer in lines(result.out)] == pytest.approx(scores, abs=1e-5)
    assert result.err.count("truncated") == 1


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_an_output_file_keeps_the_inputs_columns(minbert, model, table, expected, suffix):
    output = table.with_name(f"out.{suffix}")
    assert minbert("predict", model, table, "--task", "sentiment", "--output", output).code == 0
    readers = {
        "jsonl": lambda path: pd.DataFrame(lines(path.read_text())),
        "csv": lambda path: pd.read_csv(path, dtype=str, keep_default_na=False),
        "parquet": pd.read_parquet,
    }
    written = readers[suffix](output)
    kept = [[cell.replace("=", "'=") if suffix == "csv" else cell for cell in row] for row in ROWS[1:]]
    assert written[["id", "Text", "input_label", "note"]].to_numpy().tolist() == kept
    assert written["label"].tolist() == [answer["label"] for answer in expected]
    assert written["score"].astype(float).tolist() == pytest.approx([answer["score"] for answer in expected])


def test_typed_columns_keep_their_types(minbert, model, tmp_path):
    rows = [{"id": 1, "text": "cat", "size": 1.5, "tags": ["a"]}, {"id": 2, "text": "dog", "size": 2, "tags": []}]
    (tmp_path / "in.json").write_text(json.dumps(rows))
    pd.DataFrame(rows).to_parquet(tmp_path / "in.parquet")
    for name in ("in.json", "in.parquet"):
        minbert("predict", model, tmp_path / name, "--task", "sentiment", "--output", tmp_path / "out.parquet")
        assert pd.read_parquet(tmp_path / "out.parquet").dtypes[["id", "size"]].tolist() == ["int64", "float64"]


@pytest.mark.parametrize("content", ["", "id,text\n"])
def test_empty_input_gives_empty_output(minbert, model, tmp_path, content):
    (tmp_path / "in.csv").write_text(content)
    result = minbert("predict", model, tmp_path / "in.csv", "--task", "sentiment")
    assert (result.code, result.out) == (0, "")
    minbert("embed", model, tmp_path / "in.csv", "--output", tmp_path / "out.npy")
    assert np.load(tmp_path / "out.npy").shape == (0, 16)


def test_embed_writes_the_predictors_vectors(minbert, model, table):
    vectors = Predictor.from_pretrained(model).embed([row[1] for row in ROWS[1:]])
    for name in ("out.npy", "out.parquet"):
        minbert("embed", model, table, "--output", table.with_name(name))
    assert np.array_equal(np.load(table.with_name("out.npy")), vectors)
    assert np.array_equal(np.stack(pd.read_parquet(table.with_name("out.parquet"))["embedding"]), vectors)


def test_leaderboard_files(minbert, model, tmp_path):
    rows = [
        ["0", "", "id", "sentence1", "sentence2"],
        ["1", "0.0", "a1", "cat", "dog"],
        ["2", "1.0", "b2", "rain", "rain"],
    ]
    path, predictor = (
        tiny.write_csv(tmp_path / "test-student.csv", rows, delimiter="\t"),
        Predictor.from_pretrained(model),
    )
    for task, pick in {"paraphrase": np.argmax, "similarity": np.max}.items():
        minbert("predict", model, path, "--task", task, "--leaderboard", "--output", tmp_path / "out.csv")
        first, second = map(pick, predictor.logits(task, [row[3:] for row in rows[1:]]))
        assert (tmp_path / "out.csv").read_text() == f"id , prediction\na1 , {first!s}\nb2 , {second!s}\n"


def test_evaluate_reports_on_classes(minbert, model, tmp_path):
    rows = tiny.corpus(60, seed=4)["sentiment"]
    path = tiny.write_csv(tmp_path / "in.csv", [*rows, ["no label", ""]])
    result = minbert("evaluate", model, path, "--task", "sentiment", "--json", "--report", tmp_path / "report")
    texts, truth = zip(*rows[1:], strict=True)
    guesses = [answer["label"] for answer in Predictor.from_pretrained(model).predict("sentiment", texts)]
    accuracy, f1 = np.mean(np.array(truth) == guesses), f1_score(truth, guesses, average="macro")
    expected = {"rows": 60, "accuracy": accuracy, "f1": f1, "macro_f1": f1, "skipped": 1}
    assert {name: json.loads(result.out)[name] for name in expected} == pytest.approx(expected)

    report = json.loads((tmp_path / "report/report.json").read_text())
    margin = 1.96 * (accuracy * (1 - accuracy) / 60) ** 0.5
    assert report["intervals_95"]["accuracy"] == pytest.approx([accuracy - margin, accuracy + margin], abs=0.025)
    assert report["confusion"] == [
        [list(zip(truth, guesses, strict=True)).count((a, b)) for b in tiny.MOODS] for a in tiny.MOODS
    ]
    errors = pd.read_csv(tmp_path / "report/worst-errors.csv")
    assert len(errors) == round(60 * (1 - accuracy))
    assert errors["error"].is_monotonic_decreasing
    assert all(rows[row.line - 1] == [row.text, row.label] for row in errors.itertuples())
    assert (tmp_path / "report/confusion.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_reports_on_scores(minbert, model, tmp_path):
    rows, predictor = tiny.corpus(30, seed=4)["similarity"], Predictor.from_pretrained(model)
    path = tiny.write_csv(tmp_path / "in.csv", rows)
    result = minbert("evaluate", model, path, "--task", "similarity", "--json", "--report", tmp_path)
    first, second, truth = zip(*rows[1:], strict=True)
    scores = predictor.logits("similarity", zip(first, second, strict=True))[:, 0]
    cosines = (predictor.embed(first, normalize=True) * predictor.embed(second, normalize=True)).sum(1)
    printed = json.loads(result.out)
    expected = [pearsonr(scores, truth)[0], spearmanr(scores, truth)[0], pearsonr(cosines, truth)[0]]
    assert [printed[name] for name in ("pearson", "spearman", "embedding_pearson")] == pytest.approx(expected, abs=1e-4)
    assert pd.read_csv(tmp_path / "worst-errors.csv")["error"][0] == pytest.approx(
        np.abs(scores - truth).max(), abs=1e-4
    )
    assert (tmp_path / "scatter.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict MODEL TABLE --task sentiment --task similarity", "Ask for them apart"),
        ("predict MODEL TABLE --task mood", "no task 'mood'"),
        ("predict MODEL absent.csv --task sentiment", "absent.csv does not exist"),
        ("predict MODEL TABLE --task similarity", "Its columns are: 'id', 'Text', 'label', 'note'"),
        ("predict MODEL TABLE --task sentiment --output TABLE", "is the input file"),
        ("predict MODEL TABLE --task sentiment --output link.csv", "is the input file"),
        ("predict MODEL TABLE --task sentiment --output out.docx", "must end in"),
        ("predict MODEL TABLE --task sentiment --output in.csv/out.csv", "Cannot write"),
        ("predict MODEL TABLE --task sentiment --text-column txt", "Did you mean"),
        ("predict MODEL TABLE --task sentiment --encoding klingon", "not a known text encoding"),
        ("predict MODEL TABLE --task sentiment --device abacus", "Cannot use the device"),
        ("predict . TABLE --task sentiment", "is not a model"),
        ("predict ./no/such/model TABLE --task sentiment", "no/such/model"),
        ("evaluate MODEL TABLE --task sentiment --label-column note", "line 2: the label '=1+1'"),
        ("export MODEL --output .", "not an empty folder"),
        ("push MODEL a/b/c", "Repo id must be"),
        ("train quikstart", "Did you mean 'quickstart'"),
        ("train base --data-dir .", "ids-sst-train.csv does not exist"),
    ],
)
def test_a_mistake_ends_in_one_line(minbert, model, table, monkeypatch, command, message):
    monkeypatch.chdir(table.parent)
    table.with_name("link.csv").symlink_to(table)
    before = table.read_bytes()
    result = minbert(*({"MODEL": model, "TABLE": table}.get(word, word) for word in command.split()))
    assert (result.code, result.out) == (1, "")
    assert result.err.splitlines()[-1].startswith("Error: ")
    assert message in result.err.splitlines()[-1]
    assert table.read_bytes() == before
