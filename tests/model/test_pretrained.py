"""Checkpoints load whole or not at all, and saved folders carry their code."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import tiny
from support.workers import HIDE_PACKAGE, fresh_python
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BertModel,
    PreTrainedModel,
)

from minbert_hf import MinBertConfig, MinBertError, MinBertForMultitask, MinBertModel, Predictor, Task


def edited(folder, target, weights=lambda tensors: tensors, **config):
    shutil.copytree(folder, target)
    save_file(weights(load_file(folder / "model.safetensors")), target / "model.safetensors")
    (target / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return target


def test_auto_classes_find_ours_and_leave_stock_bert_alone(model, backbones):
    assert type(AutoConfig.from_pretrained(model)) is MinBertConfig
    assert type(AutoModel.from_pretrained(model)) is MinBertModel
    assert type(AutoModelForSequenceClassification.from_pretrained(model)) is MinBertForMultitask
    assert type(AutoModel.from_pretrained(backbones["bert"])) is BertModel


@pytest.mark.parametrize(
    "config", [{"model_type": "electra"}, {"is_decoder": True}, {"position_embedding_type": "relative_key"}]
)
def test_another_architecture_is_refused(backbones, tmp_path, config):
    with pytest.raises(MinBertError, match="minBERT loads only"):
        MinBertModel.from_pretrained(edited(backbones["bert"], tmp_path / "other", **config))


@pytest.mark.parametrize("loader", [MinBertModel, MinBertForMultitask])
def test_a_missing_encoder_tensor_is_an_error(backbone, tmp_path, loader):
    def drop_one(tensors):
        return {name: tensor for name, tensor in tensors.items() if not name.endswith("layer.1.output.dense.bias")}

    with pytest.raises(MinBertError, match=r"lacks 1 .*layer\.1\.output\.dense\.bias"):
        loader.from_pretrained(edited(backbone, tmp_path / "partial", drop_one))


def test_an_unknown_prefix_is_an_error(backbones, tmp_path):
    folder = edited(backbones["bert"], tmp_path / "prefixed", lambda old: {f"net.{k}": v for k, v in old.items()})
    with pytest.raises(MinBertError, match="lacks"):
        MinBertModel.from_pretrained(folder)


def test_heads_that_were_not_saved_are_never_random(model, tmp_path):
    whole = MinBertForMultitask.from_pretrained(model)
    whole.bert.save_pretrained(tmp_path)
    assert (len(whole.config.tasks), MinBertConfig.from_pretrained(tmp_path).tasks) == (3, [])
    with pytest.raises(MinBertError, match="no task heads"):
        AutoModelForSequenceClassification.from_pretrained(tmp_path, task="sentiment")
    with pytest.raises(MinBertError, match=r"lacks .* heads\."):
        MinBertForMultitask.from_pretrained(edited(tmp_path, tmp_path / "listed", tasks=whole.config.tasks))


def test_only_whole_safetensors_are_read(model, tmp_path):
    folder = edited(model, tmp_path / "pickled")
    weights = folder / "model.safetensors"
    torch.save(load_file(weights), folder / "pytorch_model.bin")
    weights.write_bytes(weights.read_bytes()[:500])
    with pytest.raises(MinBertError, match="damaged"):
        MinBertModel.from_pretrained(folder)
    weights.unlink()
    with pytest.raises(MinBertError, match=r"has no model\.safetensors.*To convert"):
        MinBertModel.from_pretrained(folder)


def test_a_folder_without_its_tokenizer_is_an_error(model, tmp_path):
    MinBertForMultitask.from_pretrained(model).save_pretrained(tmp_path)
    with pytest.raises(MinBertError, match="no tokenizer"):
        Predictor.from_pretrained(tmp_path)


def test_old_names_load_and_are_not_written_back(backbone, tmp_path):
    def to_old(tensors):
        return {k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v for k, v in tensors.items()}

    task = Task("a.b type", labels=["no", "yes"])
    model = MinBertForMultitask.from_pretrained(edited(backbone, tmp_path / "old", to_old), tasks=[task])
    model.save_pretrained(tmp_path / "saved")
    assert load_file(tmp_path / "saved/model.safetensors").keys() == model.state_dict().keys()
    expected = AutoModel.from_pretrained(backbone).embeddings.LayerNorm.bias
    assert torch.equal(MinBertModel.from_pretrained(tmp_path / "saved").embeddings.LayerNorm.bias, expected)


WITHOUT_PACKAGE = """
import json, os, torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

folder, copy, texts, pairs = sys.argv[1], sys.argv[2], *map(json.loads, sys.argv[3:])
trust = {"trust_remote_code": True}

def outputs(name):
    tokenizer, results = AutoTokenizer.from_pretrained(name, **trust), {}
    for task, inputs in {"sentiment": [texts], "paraphrase": zip(*pairs), "similarity": zip(*pairs)}.items():
        model = AutoModelForSequenceClassification.from_pretrained(name, task=task, **trust)
        results[task] = model(**tokenizer(*map(list, inputs), padding=True, return_tensors="pt")).logits.tolist()
    assert type(AutoModel.from_pretrained(name, **trust)).__name__ == "MinBertModel"
    return model, tokenizer, results | {"embeddings": SentenceTransformer(name, **trust).encode(texts).tolist()}

model, tokenizer, first = outputs(folder)
model.save_pretrained(copy)
tokenizer.save_pretrained(copy)
os.chdir(copy)
second = outputs(".")[2]

sys.path.insert(0, folder)
from handler import EndpointHandler
handled = EndpointHandler(folder)({"inputs": pairs, "parameters": {"task": "similarity"}})

del sys.modules["minbert_hf"]
import minbert_hf  # installed and remote classes in one process
print(json.dumps({"runs": [first, second, outputs(folder)[2]], "handled": handled}))
"""


def test_remote_code_gives_the_same_numbers_also_after_saving_again(models, tmp_path):
    folder = models["siamese"]
    arguments = folder, tmp_path / "again.v2", json.dumps(tiny.TEXTS), json.dumps(tiny.PAIRS)
    results = json.loads(fresh_python("-B", "-c", HIDE_PACKAGE + WITHOUT_PACKAGE, *arguments).stdout)
    predictor = Predictor.from_pretrained(folder)
    expected = {name: predictor.logits(name, tiny.inputs_for(task)) for name, task in predictor.tasks.items()}
    for run in results["runs"]:
        for name, values in (expected | {"embeddings": predictor.embed(tiny.TEXTS)}).items():
            assert run[name] == pytest.approx(values, abs=1e-5)
    scores = [answer["score"] for answer in predictor.predict("similarity", tiny.PAIRS)]
    assert [one["score"] for one in results["handled"]] == pytest.approx(scores, abs=1e-5)


def test_saved_tokenizer_is_the_backbones(any_model):
    tokenizer = AutoTokenizer.from_pretrained(any_model)
    kind = AutoConfig.from_pretrained(any_model).encoder_type
    assert type(tokenizer).__name__ == {"bert": "BertTokenizer", "roberta": "RobertaTokenizer"}[kind]
    assert tokenizer("a [SEP] </s> b").input_ids.count(tokenizer.sep_token_id) == 1


def test_no_model_is_loaded_with_kernels_from_the_hub(fit, monkeypatch):
    """Such a model fetches them at its first `.train()` on a GPU."""
    asked = set()
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda self, use, *_, **__: asked.add(bool(use)))
    fit("objectives.m={loss: mlm}", "epochs=0.2")
    assert asked == {False}
