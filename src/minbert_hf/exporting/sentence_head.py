"""A head on the mean of the tokens, as the last modules of a sentence-transformers folder.

A stock classifier reads `[CLS]`, so it cannot hold such a head. `encode` of this folder gives the task's logits.
"""

import json
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from minbert_hf.exporting.stock import stock_encoder
from minbert_hf.model.configuration import label_fields
from minbert_hf.model.heads import UNIT_SCALE, Head
from minbert_hf.model.kinds import Regression
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.storage.model_folder import save_sentence_transformers_files


class DenseModule(NamedTuple):
    """A linear layer and its activation."""

    weight: Tensor
    bias: Tensor
    activation: type[nn.Module] = nn.Identity


def suits_sentence_transformers(task: Task) -> bool:
    """Whether the head of `task` reads the mean of one text."""
    return task.pooling == "mean" and not task.pair


def save_sentence_classifier(predictor: Predictor, task: Task, folder: Path) -> None:
    """Write the encoder of a `predictor` with the head of one `task` into `folder`."""
    model = predictor.model
    encoder = stock_encoder(model)
    encoder.config.update({name: label_fields(task)[name] for name in ("id2label", "label2id")})
    if task.thresholds:
        encoder.config.thresholds = task.thresholds
    encoder.save_pretrained(folder)
    predictor.tokenizer.save_pretrained(folder)

    layers = _dense_modules(model, task)
    kinds = ["Normalize"] * (task.head == "normalized") + ["Dense"] * len(layers)
    paths = save_sentence_transformers_files(model, predictor.tokenizer, folder, kinds)
    for path, layer in zip(paths[-len(layers) :], layers, strict=True):
        path.mkdir()
        config = {
            "in_features": layer.weight.shape[1],
            "out_features": layer.weight.shape[0],
            "bias": True,
            "activation_function": f"{layer.activation.__module__}.{layer.activation.__name__}",
        }
        (path / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        save_file({"linear.weight": layer.weight, "linear.bias": layer.bias}, path / "model.safetensors")


def through_saved_modules(means: Tensor, folder: Path) -> Tensor:
    """What the modules after the pooling in `folder` make of the (texts, hidden) `means`."""
    values = means
    for module in json.loads((folder / "modules.json").read_bytes())[2:]:
        path = folder / module["path"]
        if module["type"].endswith("Normalize"):
            values = F.normalize(values)
            continue
        weights = load_file(path / "model.safetensors")
        activation = json.loads((path / "config.json").read_bytes())["activation_function"].rpartition(".")[2]
        values = getattr(nn, activation)()(F.linear(values, weights["linear.weight"], weights["linear.bias"]))
    return values


def _dense_modules(model: MinBertForMultitask, task: Task) -> list[DenseModule]:
    head = model.head(task)
    assert isinstance(head, Head)
    layers = []
    if head.dense is not None:
        layers.append(DenseModule(head.dense.weight.data, head.dense.bias.data, type(head.activation)))
    scale = UNIT_SCALE if task.head == "normalized" else 1.0
    last = DenseModule(scale * head.output.weight.data, head.output.bias.data)
    if not isinstance(task.output, Regression):
        return [*layers, last]
    half = task.output.span / 2
    to_range = DenseModule(torch.tensor([[half]]), torch.tensor([task.output.low + half]))
    return [*layers, last._replace(activation=nn.Tanh if head.ends_in_tanh else nn.Hardtanh), to_range]
