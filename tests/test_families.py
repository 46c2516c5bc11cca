"""Each backbone family with every kind of task, objective and export."""

import json

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from support import tickets, tiny
from support.cards import run_card
from support.workers import HIDE_PACKAGE, fresh_python
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModel, AutoModelForMaskedLM, AutoModelForSequenceClassification, AutoTokenizer

from minbert_hf import MinBertError, MinBertModel, Predictor, Recipe, export, train
from minbert_hf.exporting.onnx import tracing
from minbert_hf.model.sequences import Sequences
from minbert_hf.training.preparation.prepare import prepare

NEW_FAMILIES = ["mpnet", "distilbert", "modernbert"]
TEXTS = ["lovely cat film", "dull dog hill town " * 2, "okay"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, backbones, ticket_models):
    """By family, a model of all kinds of task that a BERT has taught."""
    folders = {}
    for family in NEW_FAMILIES:
        home = tmp_path_factory.mktemp(family)
        tiny.write_csv(home / "pairs.csv", tiny.corpus(48, seed=1)["similarity"])
        overrides = [
            *("defaults=plain", "tasks.size.range=[0, 4]", "tasks.topics.pooling=mean", "gradual_freeze=0.5"),
            f"tasks.close={{train: {home}/pairs.csv, dev: null, range: [0, 5]}}",
            f"distillation={{teacher: {ticket_models['bert']}, tasks: [mood, things]}}",
            *("objectives.words.loss=mlm", "objectives.vectors.loss=cosent", "optimizer.lr=3e-3"),
        ]
        train(Recipe.load(tickets.save_recipe(home, backbones[family]), overrides), home / "model")
        folders[family] = home / "model"
    return folders


@pytest.fixture(params=NEW_FAMILIES)
def folder(request, trained):
    return trained[request.param]


def test_every_task_has_an_export_without_our_code(folder, tmp_path):
    """Each export compares itself with the model."""
    assert [path.name for path in export(folder, tmp_path)] == ["embeddings", *tickets.TASKS, "close"]
    predictor = Predictor.from_pretrained(folder)
    assert SentenceTransformer(str(tmp_path / "embeddings")).encode(TEXTS) == pytest.approx(
        predictor.embed(TEXTS), abs=1e-4
    )
    settings = json.loads((tmp_path / "mood/tokenizer_config.json").read_text())
    assert settings["tokenizer_class"] != "TokenizersBackend"


@pytest.mark.parametrize("shift", [-9.0, 0.0, 9.0])
def test_a_stock_score_keeps_to_its_range(folder, tmp_path, shift):
    predictor = Predictor.from_pretrained(folder)
    predictor.model.head(predictor.task("close")).output.bias.data += shift
    for part in (predictor.model, predictor.tokenizer):
        part.save_pretrained(tmp_path / "shifted")
    export(tmp_path / "shifted", tmp_path / "stock")
    stock = AutoModelForSequenceClassification.from_pretrained(tmp_path / "stock/close")
    scores = stock(**tiny.tokenize(AutoTokenizer.from_pretrained(folder), tiny.PAIRS)).logits.detach().numpy()
    assert scores == pytest.approx(predictor.logits("close", tiny.PAIRS), abs=2e-3)
    assert -2e-3 < scores.min() <= scores.max() < 5.002


@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-4), (True, 0.3)])
def test_onnx_graphs(folder, tmp_path, monkeypatch, int8, tolerance):
    if not int8:
        monkeypatch.setattr(tracing, "MOST_TOKENS_FOR_WHOLE_SCORES", 8 if "modern" in str(folder) else 512)
    export(folder, tmp_path, "onnx", int8=int8)
    model, graph = Predictor.from_pretrained(folder), Predictor.from_pretrained(tmp_path)
    for texts in (tickets.TEXTS, ["okay"]):
        for task in ("mood", "size", "topics"):
            assert graph.logits(task, texts) == pytest.approx(model.logits(task, texts), abs=tolerance)
        for own, expected in zip(graph.logits("things", texts), model.logits("things", texts), strict=True):
            assert own.values == pytest.approx(expected.values, abs=tolerance)
    assert run_card(tmp_path, monkeypatch) == 1


def test_remote_code(trained):
    script = """
import json
from transformers.dynamic_module_utils import get_class_from_dynamic_module
load = lambda folder: get_class_from_dynamic_module("predictor.Predictor", folder).from_pretrained(folder)
print(json.dumps([load(folder).predict_all(["lovely cat film"]) for folder in sys.argv[1:]]))
"""
    answers = json.loads(fresh_python("-B", "-c", HIDE_PACKAGE + script, *trained.values()).stdout)
    expected = [Predictor.from_pretrained(folder).predict_all(["lovely cat film"]) for folder in trained.values()]
    assert answers == tickets.rounded(expected)


@pytest.mark.parametrize("family", NEW_FAMILIES)
def test_masked_words_are_restored_by_the_backbones_own_head(backbones, tmp_path, family):
    recipe = Recipe.load(tiny.save_recipe(tmp_path, backbones[family]), ["objectives.words.loss=mlm"])
    prepared = prepare(recipe, torch.device("cpu"))
    (head,) = prepared.network()["helpers"]
    ids = torch.arange(5, 30)[None]
    ours = head(prepared.model.bert.eval()(ids).last_hidden_state)
    torch.testing.assert_close(ours, AutoModelForMaskedLM.from_pretrained(backbones[family])(ids).logits)


def test_modernberts_heads_start_from_its_pretrained_one(backbones, tmp_path):
    model = prepare(Recipe.load(tiny.save_recipe(tmp_path, backbones["modernbert"])), torch.device("cpu")).model
    vectors = torch.randn(3, tiny.SIZES["hidden_size"])
    expected = AutoModelForMaskedLM.from_pretrained(backbones["modernbert"]).head(vectors)
    torch.testing.assert_close(model.head(model.config.get_task("sentiment")).features(vectors), expected)


@pytest.mark.parametrize("family", NEW_FAMILIES)
def test_frozen_layers_get_no_backward_pass(backbones, tmp_path, family):
    model = prepare(Recipe.load(tiny.save_recipe(tmp_path, backbones[family]), ["freeze=1"]), torch.device("cpu")).model
    states = model.bert(torch.arange(5, 30)[None], output_hidden_states=True).hidden_states
    assert [state.requires_grad for state in states[:3]] == [False, False, True]


@pytest.mark.parametrize("layers", [1, 2])
def test_a_cut_modernbert_may_have_no_local_layer_or_end_in_one(backbones, tmp_path, layers):
    recipe = Recipe.load(tiny.save_recipe(tmp_path, backbones["modernbert"]), [f"layers={layers}", "epochs=0.2"])
    train(recipe, tmp_path / "run")
    assert len(export(tmp_path / "run", tmp_path / "stock")) == 4


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, operation, types, arguments, options=None):
        result = operation(*arguments, **options or {})
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.untyped_storage().nbytes() // result.itemsize)
        return result


@pytest.mark.parametrize("dropout", [0.0, 1e-9])
def test_no_layer_holds_all_scores_of_a_long_text(tmp_path, dropout):
    backbone, length = tiny.save_backbone(tmp_path, "modernbert", positions=2048), 2000
    model = MinBertModel.from_pretrained(backbone, attention_probs_dropout_prob=dropout).train()
    ids = np.random.default_rng(0).integers(5, 200, length)
    with LargestTensor() as largest:
        (hidden,) = model.vectors(Sequences.from_lists([ids]), ["tokens"])
        hidden[:, 0].sum().backward()
    assert largest.size < length**2 / 3
    expected = AutoModel.from_pretrained(backbone)(torch.as_tensor(ids)[None]).last_hidden_state[0]
    torch.testing.assert_close(hidden, expected, atol=1e-4, rtol=1e-4)


def test_scaled_rotary_positions_are_refused(backbones, tmp_path):
    ropes = {kind: {"rope_type": "linear", "factor": 2.0} for kind in ("full_attention", "sliding_attention")}
    with pytest.raises(MinBertError, match="unscaled rotary"):
        MinBertModel.from_pretrained(tiny.with_config(backbones["modernbert"], tmp_path / "x", rope_parameters=ropes))


def test_a_tokenizer_without_a_fast_form_is_named(backbones, tmp_path):
    changes = {"tokenizer_class": "BertJapaneseTokenizer"}
    backbone = tiny.with_config(backbones["bert"], tmp_path / "slow", "tokenizer_config.json", **changes)
    (backbone / "vocab.txt").write_text("\n".join(AutoTokenizer.from_pretrained(backbones["bert"]).get_vocab()))
    (backbone / "tokenizer.json").unlink()
    with pytest.raises(MinBertError, match="no fast form"):
        train(Recipe.load(tiny.save_recipe(tmp_path, backbone)), tmp_path / "run")
