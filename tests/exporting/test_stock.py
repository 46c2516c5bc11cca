"""Stock exports."""

import signal

import pytest
from huggingface_hub import ModelCard
from sentence_transformers import CrossEncoder, SentenceTransformer
from support import tiny
from support.cards import run_card
from support.workers import run_command
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from minbert_hf import MinBertError, Predictor, export
from minbert_hf.exporting import export as exporting
from minbert_hf.storage.atomic import staged


@pytest.mark.parametrize(("kind", "architecture"), [("bert", "Bert"), ("roberta", "Roberta")])
def test_stock_repos_match_the_predictor(models, minbert, tmp_path, monkeypatch, kind, architecture):
    printed = minbert("export", models[kind], "--format", "transformers", "--output", tmp_path).out
    predictor = Predictor.from_pretrained(models[kind])
    assert printed.split() == [str(tmp_path / name) for name in ("embeddings", *predictor.tasks)]
    for name, task in predictor.tasks.items():
        stock = AutoModelForSequenceClassification.from_pretrained(tmp_path / name)
        assert type(stock).__name__ == f"{architecture}ForSequenceClassification"
        assert list(stock.config.id2label.values()) == (task.labels or [name])
        inputs = [*tiny.inputs_for(task), ("cat " * 90, "dog [SEP] </s>") if task.pair else "cat " * 90]
        expected = predictor.logits(name, inputs)
        logits = stock(**tiny.tokenize(AutoTokenizer.from_pretrained(tmp_path / name), inputs)).logits
        assert logits.tolist() == pytest.approx(expected, abs=1e-4)
        if task.pair:
            pairs = inputs[:-1]
            assert CrossEncoder(str(tmp_path / name)).predict(pairs) == pytest.approx(expected[:-1].squeeze(), abs=1e-4)
        card = ModelCard.load(tmp_path / name / "README.md").data
        assert (card.pipeline_tag, bool(card.get("widget"))) == ("text-classification", not task.pair)
    encoder = SentenceTransformer(str(tmp_path / "embeddings"))
    assert encoder.encode(tiny.TEXTS) == pytest.approx(predictor.embed(tiny.TEXTS), abs=1e-4)
    assert ModelCard.load(tmp_path / "embeddings/README.md").data.pipeline_tag == "sentence-similarity"
    assert not [
        path
        for path in tmp_path.rglob("*")
        if path.suffix == ".py" or b"auto_map" in ((path.is_file() and path.read_bytes()) or b"")
    ]
    assert [run_card(folder, monkeypatch) for folder in sorted(tmp_path.iterdir())] == [1, 2, 1, 2]


def test_a_head_with_no_stock_form_is_named(models, tmp_path, caplog):
    assert export(models["siamese"], tmp_path) == [tmp_path / "embeddings", tmp_path / "sentiment"]
    assert "'paraphrase' has no stock form: it encodes the texts of a pair apart" in caplog.text


def test_a_linear_head_on_the_pooler_has_a_stock_form(fit, tmp_path):
    fit("tasks.sentiment.pooling=pooler", "tasks.sentiment.head=linear")
    folder = export(tmp_path / "run", tmp_path / "stock")[1]
    predictor = Predictor.from_pretrained(tmp_path / "run")
    logits = AutoModelForSequenceClassification.from_pretrained(folder)(
        **tiny.tokenize(predictor.tokenizer, tiny.TEXTS)
    ).logits
    assert logits.tolist() == pytest.approx(predictor.logits("sentiment", tiny.TEXTS), abs=1e-4)


def test_only_a_regression_export_warns_of_a_sigmoid(model, tmp_path):
    cards = {folder.name: (folder / "README.md").read_text() for folder in export(model, tmp_path)}
    assert [name for name, card in cards.items() if "raw_scores" in card] == ["similarity"]


@pytest.mark.parametrize("builder", ["stock_encoder", "stock_classifier"])
def test_a_stock_export_that_disagrees_is_not_written(model, tmp_path, monkeypatch, builder):
    build = getattr(exporting, builder)

    def spoilt(*arguments):
        stock = build(*arguments)
        stock.get_input_embeddings().weight.data *= 2
        return stock

    monkeypatch.setattr(exporting, builder, spoilt)
    with pytest.raises(MinBertError, match="differs from the model"):
        export(model, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("moment", [("os.fsync", 1), ("os.replace", 5)], ids=["while writing", "while moving"])
def test_an_export_that_was_killed_can_be_run_again(model, tmp_path, moment):
    arguments = ["export", model, "--output", tmp_path / "stock"]
    assert run_command(arguments, tmp_path / "log", trap=(signal.SIGKILL, *moment)) == -signal.SIGKILL
    export(model, tmp_path / "stock")
    export(model, tmp_path / "unbroken")
    assert tiny.contents(tmp_path / "stock") == tiny.contents(tmp_path / "unbroken")


def test_an_export_that_is_under_way_is_left_alone(model, tmp_path):
    with staged(tmp_path) as staging:
        with pytest.raises(MinBertError, match="not an empty folder"):
            export(model, tmp_path)
        assert staging.exists()
