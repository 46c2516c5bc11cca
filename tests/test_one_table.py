"""A model with a task of each kind, through every interface."""

import csv
import json

import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pytest
import torch
from huggingface_hub import ModelCard
from seqeval import metrics as seqeval
from sklearn.metrics import f1_score
from support import tickets, tiny
from support.tickets import rounded
from support.workers import fresh_python
from transformers import AutoModelForSequenceClassification, AutoModelForTokenClassification, AutoTokenizer, pipeline
from transformers.dynamic_module_utils import get_class_from_dynamic_module

import minbert_hf
from minbert_hf import MinBertError, Predictor

SHORT = ["lovely cat film", "dull dog hill town", "okay", "great bird, road"]


@pytest.fixture
def folder(ticket_models):
    return ticket_models["bert"]


@pytest.fixture
def predictor(folder):
    return Predictor.from_pretrained(folder)


def test_every_kind_is_learnt(folder):
    scores = json.loads((folder / "metrics.json").read_text())["tasks"]
    assert min(scores["size"]["pearson"], scores["topics"]["micro_f1"], scores["things"]["f1"]) > 0.9


def test_all_tasks_answer_from_one_pass_as_each_does_alone(ticket_model, encoder_calls):
    predictor, texts = Predictor.from_pretrained(ticket_model), [*tickets.TEXTS, "", tickets.TEXTS[0]]
    together = predictor.predict_all(texts)
    assert len(encoder_calls) == 1
    for task in tickets.TASKS:
        assert [answers[task] for answers in together] == rounded(predictor.predict(task, texts))
    assert together[-2]["things"] == {"spans": None, "problem": "empty"}
    assert predictor.predict_all([]) == []


def test_two_tasks_on_a_pair_are_one_pass(model, encoder_calls):
    (answers,) = Predictor.from_pretrained(model).predict_all([("the cat", "a dog")])
    assert (list(answers), encoder_calls) == (["paraphrase", "similarity"], [1])


def test_offsets_point_into_the_callers_text_also_past_the_models_length(predictor):
    text = "  café 👩‍👩‍👧 " + "okay book milk rain " * 40 + "cat town"
    (answer,) = predictor.predict("things", [text])
    assert all(text[span["start"] : span["end"]] == span["text"] for span in answer["spans"])
    assert tickets.entities(answer)[-2:] == [
        (len(text) - 8, len(text) - 5, "animal"),
        (len(text) - 4, len(text), "place"),
    ]


def test_labels_are_those_that_reach_their_saved_threshold(folder, tmp_path):
    tasks = json.loads((folder / "config.json").read_text())["tasks"]
    assert list(tasks[2]["thresholds"]) == ["animal", "place"]
    tasks[2]["thresholds"] = {"animal": 1 - 1e-9, "place": 1e-9}
    changed = Predictor.from_pretrained(tiny.with_config(folder, tmp_path / "changed", tasks=tasks))
    (answer,) = changed.predict("topics", ["lovely cat film"], top_k=1)
    assert (answer["labels"], list(answer["probabilities"])) == (["place"], ["animal"])


def test_the_pipeline_and_the_handler_answer_all_tasks(folder, predictor, encoder_calls):
    handler = get_class_from_dynamic_module("handler.EndpointHandler", str(folder))(str(folder))
    expected = rounded(predictor.predict_all(SHORT))
    assert pipeline("minbert", model=str(folder))(SHORT, tasks="all") == expected
    assert encoder_calls == [4, 4]
    assert json.loads(json.dumps(handler({"inputs": SHORT, "parameters": {"tasks": "all"}}))) == expected
    assert list(handler({"inputs": "okay", "parameters": {"tasks": ["things"]}})[0]) == ["things"]


@pytest.mark.parametrize("exported", [False, True])
def test_stock_pipelines_give_the_same_answers(ticket_models, exported, tmp_path):
    folder = ticket_models["bert"]
    predictor, places = Predictor.from_pretrained(folder), dict.fromkeys(tickets.TASKS, folder)
    if exported:
        places = {path.name: path for path in minbert_hf.export(folder, tmp_path)}
        assert (
            json.loads((places["topics"] / "config.json").read_text())["thresholds"]
            == predictor.task("topics").thresholds
        )
    tagger = pipeline("token-classification", model=str(places["things"]), aggregation_strategy="first")
    found = [[(span["start"], span["end"], span["entity_group"]) for span in spans] for spans in tagger(SHORT)]
    assert found == [tickets.entities(answer) for answer in predictor.predict("things", SHORT)]
    model = AutoModelForSequenceClassification.from_pretrained(
        places["topics"], **{} if exported else {"task": "topics"}
    )
    scored = pipeline("text-classification", model=model, tokenizer=str(places["topics"]), top_k=None)(SHORT)
    expected = [answer["probabilities"] for answer in predictor.predict("topics", SHORT)]
    assert [{entry["label"]: entry["score"] for entry in row} for row in scored] == rounded(expected)


def test_the_token_classifier_has_the_logits_and_the_loss_of_its_stock_export(ticket_model, tmp_path):
    minbert_hf.export(ticket_model, tmp_path)
    batch = tiny.tokenize(AutoTokenizer.from_pretrained(ticket_model), SHORT)
    is_real = batch["attention_mask"].bool()
    labels = (batch["input_ids"] % 5).masked_fill(~is_real, -100)
    ours = AutoModelForTokenClassification.from_pretrained(ticket_model, task="things")(**batch, labels=labels)
    stock = AutoModelForTokenClassification.from_pretrained(tmp_path / "things")(**batch, labels=labels)
    torch.testing.assert_close(
        (ours.logits[is_real], ours.loss), (stock.logits[is_real], stock.loss), atol=1e-4, rtol=0
    )
    with pytest.raises(MinBertError, match="'mood' is not a span task"):
        AutoModelForTokenClassification.from_pretrained(ticket_model, task="mood")


def test_the_token_classifier_loads_without_the_package(folder, predictor):
    code = f"""
import sys; sys.modules["minbert_hf"] = None
from transformers import pipeline
tagger = pipeline("token-classification", {str(folder)!r}, aggregation_strategy="first", trust_remote_code=True)
print([(span["start"], span["end"], span["entity_group"]) for span in tagger("dull dog hill")])"""
    assert fresh_python("-c", code).stdout.strip() == str(
        tickets.entities(predictor.predict("things", ["dull dog hill"])[0])
    )


@pytest.mark.parametrize("int8", [False, True])
def test_the_graph_answers_all_tasks_from_one_run(folder, predictor, int8, tmp_path, monkeypatch):
    minbert_hf.export(folder, tmp_path, "onnx", int8, sample=folder.parent / "tickets.jsonl")
    graph, runs = Predictor.from_pretrained(tmp_path), []
    run = graph.backend.run
    monkeypatch.setattr(graph.backend, "run", lambda *arguments: runs.append(1) or run(*arguments))
    texts = [row["text"] for row in tickets.rows(20, seed=5)] + [" ".join(["okay cat rain"] * 30)]
    answers, expected = graph.predict_all(texts), predictor.predict_all(texts)
    assert runs == [1]
    assert [tickets.entities(row["things"]) for row in answers] == [tickets.entities(row["things"]) for row in expected]
    assert int8 or answers == rounded(expected)


def test_the_cards_have_tables_by_label_and_widgets(folder, tmp_path):
    assert "| things | precision | recall | F1 | support |" in ModelCard.load(folder / "README.md").text
    tasks = json.loads((folder / "config.json").read_text())["tasks"]
    tasks[3]["examples"] = ["dull dog hill"]
    minbert_hf.export(tiny.with_config(folder, tmp_path / "model", tasks=tasks), tmp_path / "stock")
    card = ModelCard.load(tmp_path / "stock/things/README.md").data
    assert card.pipeline_tag == "token-classification"
    assert [bar["label"] for bar in card.widget[0]["output"]] == ["dog (animal)", "hill (place)"]


def read_output(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.values
        return [dict(zip(header, row, strict=True)) for row in rows]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_a_table_gets_columns_for_each_task(folder, predictor, minbert, suffix, tmp_path, encoder_calls):
    texts = ["  dull dog hill", "=okay", ""]
    source = tiny.write_csv(tmp_path / "in.csv", [["id", "text"], *enumerate(texts)])
    assert minbert("predict", folder, source, "--output", tmp_path / f"out{suffix}").code == 0
    assert len(encoder_calls) == 1
    first, second, empty = read_output(tmp_path / f"out{suffix}")
    lists = [
        first[name] if suffix == ".parquet" else json.loads(first[name]) for name in ("topics.labels", "things.spans")
    ]
    (expected,) = predictor.predict_all(texts[:1])
    assert [first["mood.label"], *lists] == rounded(
        [expected["mood"]["label"], ["animal", "place"], expected["things"]["spans"]]
    )
    assert second["text"] == ("'=okay" if suffix == ".csv" else "=okay")
    assert (empty["problem"], empty["things.spans"] or None) == ("empty", None)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.xlsx", "out.parquet"])
@pytest.mark.parametrize(
    "options", [[], ["--task", "topics"], ["--task", "things"], ["--task", "topics", "--top-k", 1]]
)
def test_answers_are_never_scored_as_labels(folder, minbert, name, options, tmp_path):
    source = tickets.write_lines(tmp_path / "in.jsonl", [{"text": text} for text in SHORT])
    minbert("predict", folder, source, *options, "--output", tmp_path / name)
    assert minbert("evaluate", folder, tmp_path / name, *options[:2]).code == 1
    minbert("predict", folder, folder.parent / "tickets-dev.jsonl", *options, "--output", tmp_path / name)
    scores = [
        minbert("evaluate", folder, file, *options[:2], "--json").out
        for file in (tmp_path / name, folder.parent / "tickets-dev.jsonl")
    ]
    assert json.loads(scores[0]) == json.loads(scores[1])


def word_tags(text, spans):
    labels = {span["start"]: span["label"] for span in spans}
    starts = np.cumsum([0, *(len(word) + 1 for word in text.split())])[:-1]
    inside = {start: span["label"] for span in spans for start in range(span["start"] + 1, span["end"])}
    return [
        f"B-{labels[start]}" if start in labels else f"I-{inside[start]}" if start in inside else "O"
        for start in starts
    ]


def test_scores_equal_those_of_seqeval_and_scikit_learn(ticket_models, minbert, tmp_path, encoder_calls):
    folder, table = ticket_models["roberta"], tickets.rows(60, seed=9)  # this model makes mistakes
    true_tags = [word_tags(row["text"], row["things"]) for row in table]
    file = tickets.write_lines(
        tmp_path / "test.jsonl", [row | {"things": tags} for row, tags in zip(table, true_tags, strict=True)]
    )
    scores = json.loads(minbert("evaluate", folder, file, "--json", "--report", tmp_path / "report").out)
    assert (list(scores), sum(encoder_calls)) == (tickets.TASKS, 60)

    answers = Predictor.from_pretrained(folder).predict_all([row["text"] for row in table])
    tags = [word_tags(row["text"], answer["things"]["spans"]) for row, answer in zip(table, answers, strict=True)]
    assert 0 < scores["things"]["f1"] < 1
    for name, formula in {
        "f1": seqeval.f1_score,
        "precision": seqeval.precision_score,
        "recall": seqeval.recall_score,
    }.items():
        assert scores["things"][name] == pytest.approx(formula(true_tags, tags))
    place = seqeval.classification_report(true_tags, tags, output_dict=True)["place"]
    assert list(scores["things"]["by_label"]["place"].values()) == pytest.approx(list(place.values()))

    sets = [row["topics"] for row in table], [answer["topics"]["labels"] for answer in answers]
    matrices = [[[label in own for label in ("animal", "place")] for own in rows] for rows in sets]
    for average in ("micro", "macro"):
        assert scores["topics"][f"{average}_f1"] == pytest.approx(f1_score(*matrices, average=average))

    report = json.loads((tmp_path / "report/things/report.json").read_text())
    low, high = report["intervals_95"]["f1"]
    assert low < report["f1"] < high
    assert (tmp_path / "report/topics/by-label.png").exists()
    assert "(place)" in read_output(tmp_path / "report/things/worst-errors.csv")[0]["label"]
    assert "precision  recall" in minbert("evaluate", folder, file).out


def test_tags_in_a_column_each_are_scored_beside_the_other_tasks(folder, tmp_path):
    table = tickets.rows(20, seed=3)
    rows = [[row["text"], row["mood"], *(int(tag in row["topics"]) for tag in ("place", "animal"))] for row in table]
    scores = minbert_hf.evaluate(
        folder, tiny.write_csv(tmp_path / "wide.csv", [["text", "mood", "Place", "Animal"], *rows])
    )
    assert scores == minbert_hf.evaluate(
        folder, tickets.write_lines(tmp_path / "rows.jsonl", table), ["mood", "topics"]
    )


def test_a_leaderboard_refuses_spans(folder, minbert, tmp_path):
    source = tiny.write_csv(tmp_path / "in.csv", [["id", "text"], [1, "okay"]])
    result = minbert("predict", folder, source, "--task", "things", "--leaderboard")
    assert (result.out, result.code) == ("", 1)
