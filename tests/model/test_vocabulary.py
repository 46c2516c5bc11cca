"""Token types and added tokens follow the backbone's tokenizer."""

import json
import shutil

import pytest
from support import tiny
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from minbert_hf import MinBertForMultitask, Predictor, Task, export


@pytest.fixture
def untyped(backbones, tmp_path):
    """A BERT encoder whose tokenizer gives no token types, as in the multilingual MiniLM."""
    names = ["input_ids", "attention_mask"]
    return tiny.with_config(backbones["bert"], tmp_path / "untyped", "tokenizer_config.json", model_input_names=names)


def test_token_types_follow_the_tokenizer(fit, untyped, tmp_path):
    fit(f"backbone={untyped}")
    export(tmp_path / "run", tmp_path / "stock")
    expected = Predictor.from_pretrained(tmp_path / "run").logits("similarity", tiny.PAIRS)
    for folder, options in {"stock/similarity": {}, "run": {"task": "similarity"}}.items():
        batch = tiny.tokenize(AutoTokenizer.from_pretrained(tmp_path / folder), tiny.PAIRS)
        assert "token_type_ids" not in batch
        model = AutoModelForSequenceClassification.from_pretrained(tmp_path / folder, **options)
        assert model(**batch).logits.tolist() == pytest.approx(expected, abs=1e-4)


def test_a_model_of_format_1_keeps_its_types_and_its_pair_tasks_are_not_exported(model, tmp_path, caplog):
    names = ["input_ids", "attention_mask"]
    old = tiny.with_config(model, tmp_path / "old", "tokenizer_config.json", model_input_names=names)
    config = json.loads((old / "config.json").read_text())
    (old / "config.json").write_text(
        json.dumps({key: config[key] for key in config.keys() - {"format", "second_text_type"}})
    )
    answers = [Predictor.from_pretrained(folder).predict("similarity", tiny.PAIRS) for folder in (old, model)]
    assert answers[0] == answers[1]
    assert [folder.name for folder in export(old, tmp_path / "stock")] == ["embeddings", "sentiment"]
    assert "other token types" in caplog.text


@pytest.fixture
def branded(backbone, tmp_path):
    folder = shutil.copytree(backbone, tmp_path / "branded")
    tokenizer, encoder = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": ["[BRAND]"]})
    encoder.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    tokenizer.save_pretrained(folder)
    encoder.save_pretrained(folder)
    return folder


def ids_read_by(predictor, text):
    read = []
    predictor.model.bert.embeddings.word_embeddings.register_forward_pre_hook(
        lambda _, ids: read.extend(ids[0].tolist())
    )
    predictor.embed([text])
    return read


def test_an_added_special_token_stays_whole_and_a_separator_stays_text(fit, branded, tmp_path):
    fit(f"backbone={branded}")
    text, stock = "a [BRAND] [SEP] </s>", AutoTokenizer.from_pretrained(branded)
    trained = ids_read_by(Predictor.from_pretrained(tmp_path / "run"), text)
    assert (trained.count(len(stock) - 1), trained.count(stock.sep_token_id)) == (1, 1)
    assert AutoTokenizer.from_pretrained(tmp_path / "run")(text).input_ids == trained
    untrained = MinBertForMultitask.from_pretrained(branded, tasks=[Task("t", range=(0, 1))])
    assert ids_read_by(Predictor(untrained, stock), text) == trained
