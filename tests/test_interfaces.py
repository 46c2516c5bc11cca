"""The model through transformers' and sentence-transformers' own interfaces, and through the Endpoints handler."""

import runpy

import numpy as np
import pytest
import torch
from datasets import Dataset
from sentence_transformers import CrossEncoder, SentenceTransformer
from support import tiny
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, pipeline

from minbert_hf import MinBertError, Predictor

PAIR_DICTS = [{"text": first, "text_pair": second} for first, second in tiny.PAIRS if second]


@pytest.fixture(params=["as trained", "saved again"])
def repo(request, any_model, tmp_path):
    if request.param == "as trained":
        return str(any_model)
    pipeline("minbert", model=str(any_model)).save_pretrained(tmp_path)
    return str(tmp_path)


def test_each_task_loads_with_its_own_labels(repo):
    expected = {None: ["bad", "fine", "good"], "paraphrase": ["different", "same"], "similarity": ["similarity"]}
    for task, labels in expected.items():
        config = AutoModelForSequenceClassification.from_pretrained(repo, task=task).config
        assert (config.id2label, config.num_labels) == (dict(enumerate(labels)), len(labels))
    with pytest.raises(MinBertError, match="Did you mean 'paraphrase'"):
        AutoModelForSequenceClassification.from_pretrained(repo, task="paraphrases")


def test_the_stock_pipeline_answers_from_the_chosen_head(repo):
    predictor = Predictor.from_pretrained(repo)
    for name, task in predictor.tasks.items():
        inputs = PAIR_DICTS if task.pair else list(filter(None, tiny.TEXTS))
        head = AutoModelForSequenceClassification.from_pretrained(repo, task=name)
        answers = pipeline("text-classification", model=head, tokenizer=repo)(inputs, batch_size=2)
        for answer, expected in zip(answers, predictor.predict(name, inputs), strict=True):
            assert answer == {"label": expected.get("label", name), "score": pytest.approx(expected["score"], abs=1e-5)}
    with pytest.raises(MinBertError, match="takes one text"):
        pipeline("text-classification", model=repo)(PAIR_DICTS)


def test_our_pipeline_serves_every_task(repo):
    pipe, predictor = pipeline("minbert", model=repo), Predictor.from_pretrained(repo)
    for name, task in predictor.tasks.items():
        inputs = tiny.inputs_for(task)
        assert pipe(inputs, task=name) == predictor.predict(name, inputs)
        assert pipe(inputs[0], task=name) == predictor.predict(name, inputs[:1])
    with pytest.raises(MinBertError, match="takes texts"):
        pipe(("a cat", "a dog"))


def test_sentence_transformers_agrees_with_the_predictor(repo):
    texts = [*tiny.TEXTS, "cat " * 200, "a [SEP] b </s> c"]
    assert SentenceTransformer(repo).encode(texts) == pytest.approx(
        Predictor.from_pretrained(repo).embed(texts), abs=1e-5
    )


def test_cross_encoder_gives_the_score_or_an_error(model):
    expected = Predictor.from_pretrained(model).logits("similarity", tiny.PAIRS[:2])[:, 0]
    chosen = CrossEncoder(str(model), config_kwargs={"task": "similarity"})
    assert chosen.predict(tiny.PAIRS[:2]) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(MinBertError, match="takes one text"):
        CrossEncoder(str(model)).predict(tiny.PAIRS[:2])


def test_trainer_fine_tunes_one_head(model, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(model)
    classifier = AutoModelForSequenceClassification.from_pretrained(model, task="paraphrase")
    before = {name: tensor.clone() for name, tensor in classifier.heads.state_dict().items()}
    rows = Dataset.from_list([{**tokenizer(*pair), "label": 1} for pair in tiny.PAIRS if pair[1]] * 8)
    arguments = TrainingArguments(tmp_path, learning_rate=1e-2, report_to=[], use_cpu=True, disable_tqdm=True)
    trainer = Trainer(classifier, arguments, train_dataset=rows, processing_class=tokenizer)
    loss = trainer.evaluate(rows)["eval_loss"]
    trainer.train()
    assert trainer.evaluate(rows)["eval_loss"] < loss / 2
    trainer.save_model(tmp_path / "tuned")

    tuned = AutoModelForSequenceClassification.from_pretrained(tmp_path / "tuned")
    assert tuned.config.id2label == {0: "different", 1: "same"}
    changed = {name for name, tensor in tuned.heads.state_dict().items() if not torch.equal(tensor, before[name])}
    assert {name.partition(".")[0] for name in changed} == {"task_paraphrase"}


@pytest.fixture(scope="module")
def handler(models):
    return runpy.run_path(models["bert"] / "handler.py")["EndpointHandler"](str(models["bert"]))


def test_the_handler_serves_tasks_and_embeddings(handler, model):
    predictor = Predictor.from_pretrained(model)
    assert handler({"inputs": "a film"}) == predictor.predict("sentiment", ["a film"])
    request = {"inputs": ["a cat", "a dog"], "parameters": {"task": "paraphrase"}}
    assert handler(request) == predictor.predict("paraphrase", [("a cat", "a dog")])
    assert handler({"inputs": tiny.TEXTS, "parameters": {"embed": True}}) == predictor.embed(tiny.TEXTS).tolist()
    first, second = predictor.embed(["cat", "dog"])
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    assert handler({"inputs": {"source_sentence": "cat", "sentences": ["dog", "cat"]}}) == pytest.approx(
        [cosine, 1], abs=1e-5
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, '"inputs"'),
        ({"inputs": 3}, '"inputs"'),
        ({"inputs": [3]}, "input 0 is 3"),
        ({"inputs": [["a", "b"]]}, "takes texts"),
        ({"inputs": "a", "task": "paraphrase"}, "belongs inside"),
        ({"inputs": "a", "parameters": {"tsk": "paraphrase"}}, '"parameters" takes'),
        ({"inputs": "a", "parameters": {"task": "mood"}}, "no task 'mood'"),
        ({"inputs": "a", "parameters": {"task": "paraphrase"}}, "pairs of texts"),
        ({"inputs": {"source_sentence": "a"}}, '"sentences"'),
        ({"inputs": ["a"] * 10_001}, "the limit is 10,000"),
    ],
)
def test_the_handler_names_what_is_wrong(handler, body, message):
    with pytest.raises(ValueError, match=message):
        handler(body)
