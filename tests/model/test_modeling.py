"""The model through transformers' and sentence-transformers' own interfaces."""

import pytest
import torch
from datasets import Dataset
from sentence_transformers import CrossEncoder, SentenceTransformer
from support import tiny
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    pipeline,
)

from minbert_hf import MinBertError, Predictor


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("loader", [AutoModel, AutoModelForSequenceClassification])
def test_tracing_is_refused_with_the_command_that_exports(model, loader, tmp_path):
    batch = tiny.tokenize(AutoTokenizer.from_pretrained(model), tiny.TEXTS)
    with pytest.raises(MinBertError, match="minbert export"):
        torch.onnx.export(loader.from_pretrained(model), (batch.input_ids,), tmp_path / "model.onnx", dynamo=False)
    assert not (tmp_path / "model.onnx").exists()


PAIR_DICTS = [{"text": first, "text_pair": second} for first, second in tiny.PAIRS if second]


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
