"""Tasks that read one table share each pass through the encoder."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import tickets, tiny
from support.steps import gradient_of_step

from minbert_hf import Predictor, Recipe, train
from minbert_hf.data import sources
from minbert_hf.model.spans import TokenLogits
from minbert_hf.training.objectives.distillation import for_student_tokens


@pytest.fixture
def recipe_file(tmp_path, backbones):
    path = tickets.save_recipe(tmp_path, backbones["bert"])
    tickets.write_lines(tmp_path / "tickets.jsonl", tickets.with_gaps(tickets.rows(48, seed=1)))
    return path


def stock_loss(model, tokenizer, task, row):
    """One row's loss, by the interface of a stock model."""
    tokens = tokenizer(row["text"], return_tensors="pt", return_offsets_mapping=True)
    starts = tokens.pop("offset_mapping")[0, 1:-1, 0].tolist()
    logits, label = model(**tokens, task=task.name).logits[0], row[task.name]
    if task.kind == "spans":
        tags = {span["start"]: 1 + 2 * task.labels.index(span["label"]) for span in label}
        return F.cross_entropy(logits[1:-1], torch.tensor([tags.get(start, 0) for start in starts]), reduction="sum")
    if task.kind == "multilabel":
        return F.binary_cross_entropy_with_logits(
            logits, torch.tensor([float(name in label) for name in task.labels]), reduction="sum"
        )
    return task.output.loss(logits[None], torch.tensor([task.labels.index(label) if task.labels else label]))


def test_a_step_encodes_each_text_once_and_leaves_out_empty_cells(setup, encoder_calls):
    stepper = setup("tasks.size.pooling=mean", "tasks.mood.logit_adjustment=0", "freeze=nothing")
    encoder_calls.clear()
    found = gradient_of_step(stepper)
    assert encoder_calls == [8]

    table, tasks = tickets.with_gaps(tickets.rows(48, seed=1)), stepper.model.config.all_tasks().values()
    rows = [table[index] for index in stepper.plan.step(0)[0][0].rows]
    losses = [
        stock_loss(stepper.model, stepper.tokenizer, task, row)
        for task in tasks
        for row in rows
        if row[task.name] is not None
    ]
    assert len(losses) < 4 * 8
    torch.stack(losses).mean().backward()
    expected = {name: parameter.grad for name, parameter in stepper.model.named_parameters() if name in found}
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("override", ["optimizer.pcgrad=true", "freeze=encoder", "activation_checkpointing=true"])
def test_other_features_keep_the_one_pass(setup, override, encoder_calls):
    stepper = setup(override)
    encoder_calls.clear()
    gradient_of_step(stepper)
    assert encoder_calls == [8]


def test_swapped_pairs_are_shared_too(setup, tmp_path, encoder_calls):
    rows = [[*row, row[2] > 2] for row in tiny.corpus(48, seed=1)["similarity"][1:]]
    tiny.write_csv(tmp_path / "pairs.csv", [["text", "text_pair", "score", "same"], *rows])
    tasks = "tasks={score: {swap_pairs: true, range: [0, 5]}, same: {swap_pairs: true}}"
    gradient_of_step(setup("train=pairs.csv", "dev=null", tasks, *(f"tasks.{name}=null" for name in tickets.TASKS)))
    assert encoder_calls == [8]


def test_a_table_is_read_once_and_so_is_each_dev_row_in_each_scoring(fit, monkeypatch, encoder_calls):
    opened, open_source = [], sources.open_source
    monkeypatch.setattr(sources, "open_source", lambda *a: opened.append(a[0].file.name) or open_source(*a))
    record = fit("evaluation.times=1")
    assert opened == ["tickets.jsonl", "tickets-dev.jsonl"]
    assert sum(encoder_calls[:2]) == 48  # for the heads' start: the first task's rows, then the rest
    assert encoder_calls[2:10] == [8] * 6 + [30, 30]
    assert record.best.epochs == dict.fromkeys(tickets.TASKS, 1)


def test_a_frozen_encoder_and_a_teacher_read_each_row_once(setup, ticket_models, encoder_calls):
    setup("freeze=encoder", "tasks.size.pooling=mean")
    assert sum(encoder_calls) == 48
    encoder_calls.clear()
    taught = [f"distillation.teacher={ticket_models['bert']}", "tasks.size.range=[0, 4]", "precision=bf16"]
    first, again = setup(*taught, "defaults=plain"), setup(*taught, "defaults=plain")
    assert encoder_calls == [48]
    for own, cached in zip(first.plan.streams[0].losses, again.plan.streams[0].losses, strict=True):
        np.testing.assert_array_equal(own.objective.teacher.logits, cached.objective.teacher.logits)


def test_entities_past_the_models_length_are_trained(setup, tmp_path):
    table = tickets.rows(20, seed=1, most_words=60)
    tickets.write_lines(tmp_path / "tickets.jsonl", table)
    (stream,) = setup("max_length=16").plan.streams
    objectives = {loss.name: loss.objective for loss in stream.losses}
    assert objectives["mood"].has_target.sum() == 20 < objectives["things"].has_target.sum()
    assert (objectives["things"].labels > 0).sum() >= sum(len(row["things"]) for row in table)


def test_a_student_with_another_tokenizer_learns_tags_and_spans_from_a_teacher_alone(
    ticket_models, backbones, tmp_path
):
    settings = {"epochs": 12, "freeze": "nothing", "dropout": 0, "optimizer": {"lr": 1e-2}}
    tasks = {"topics": {"kind": "multilabel"}, "things": {"kind": "spans"}}
    tasks = {name: task | {"labels": ["animal", "place"], "train": {"labelled": False}} for name, task in tasks.items()}
    path = tickets.save_recipe(tmp_path, backbones["roberta"], 160, tasks=tasks, **settings)
    record = train(Recipe.load(path, [f"distillation.teacher={ticket_models['bert']}"]), tmp_path / "run")
    assert record.results["things"].score > 0.6
    assert record.results["topics"].score > 0.85


def test_a_token_within_the_teachers_token_cannot_begin_an_entity():
    teacher = TokenLogits("a cat", np.array([[0, 1], [2, 5]]), np.log([[0.8, 0.1, 0.1], [0.1, 0.7, 0.2]]))
    logits = for_student_tokens(teacher, np.array([[0, 1], [1, 3], [3, 5]]))
    np.testing.assert_allclose(np.exp(logits), [[0.8, 0.1, 0.1], [0.1, 0.7, 0.2], [0.1, 0, 0.9]], atol=1e-6)


def test_stated_thresholds_are_kept(fit, tmp_path):
    fit("tasks.topics.thresholds={place: 0.9}")
    assert Predictor.from_pretrained(tmp_path / "run").task("topics").thresholds == {"place": 0.9}


def test_a_new_task_beside_tags_and_spans_leaves_their_answers(ticket_models, fit, tmp_path):
    others = [f"tasks.{name}=null" for name in tickets.TASKS]
    fit(
        f"backbone={ticket_models['bert']}",
        "tasks.again.train.columns.label=things",
        "tasks.again.dev.columns.label=things",
        *others,
    )
    before, after = (Predictor.from_pretrained(folder) for folder in (ticket_models["bert"], tmp_path / "run"))
    assert after.predict_all(tickets.TEXTS, tickets.TASKS) == tickets.rounded(before.predict_all(tickets.TEXTS))
