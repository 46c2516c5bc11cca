"""A head that a stock classifier cannot hold, as the last modules of a sentence-transformers folder.

`encode` of this folder gives the task's logits.
"""

from pathlib import Path

import torch
from torch import Tensor, nn

from minbert_hf.exporting.stock import stock_encoder
from minbert_hf.model.configuration import label_fields
from minbert_hf.model.embedding import Embedding, Projection, Step
from minbert_hf.model.heads import UNIT_SCALE, Head
from minbert_hf.model.kinds import Regression
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.storage.model_folder import save_tokenizer
from minbert_hf.storage.sentence_modules import SentenceModules, write_modules

DenseLayer = tuple[Tensor, Tensor, type[nn.Module]]  # its weight, its bias and its activation


def suits_sentence_transformers(task: Task) -> bool:
    """Whether the head of `task` reads the mean or the `[CLS]` of one text."""
    return task.pooling in ("mean", "cls") and not task.pair


def save_sentence_classifier(predictor: Predictor, task: Task, folder: Path) -> None:
    """Write the encoder of a `predictor` with the head of one `task` into `folder`."""
    model = predictor.model
    encoder = stock_encoder(model)
    encoder.config.update({name: label_fields(task)[name] for name in ("id2label", "label2id")})
    if task.thresholds:
        encoder.config.thresholds = task.thresholds
    encoder.save_pretrained(folder)
    save_tokenizer(predictor.tokenizer, folder)
    head = model.head(task)
    assert isinstance(head, Head)
    write_modules(_modules(head, model.config.hidden_size), model.config.hidden_size, predictor.max_tokens, folder)


def _modules(head: Head, hidden_size: int) -> SentenceModules:
    steps: list[Step] = [{"type": "Normalize"}] if head.task.head == "normalized" else []
    weights: dict[str, Tensor] = {}
    for weight, bias, activation in _dense_layers(head):
        weights |= {f"steps.{len(steps)}.linear.weight": weight, f"steps.{len(steps)}.linear.bias": bias}
        steps.append({"type": "Dense", "size": len(bias), "bias": True, "activation": activation.__name__})
    embedding = Embedding("mean" if head.task.pooling == "mean" else "cls", steps)
    projection = Projection(embedding, hidden_size)
    projection.load_state_dict(weights)
    return SentenceModules(embedding, projection)


def _dense_layers(head: Head) -> list[DenseLayer]:
    output = head.task.output
    layers: list[DenseLayer] = []
    if head.dense is not None:
        layers.append((head.dense.weight.data, head.dense.bias.data, type(head.activation)))
    weight = head.output.weight.data * (UNIT_SCALE if head.task.head == "normalized" else 1)
    if not isinstance(output, Regression):
        return [*layers, (weight, head.output.bias.data, nn.Identity)]
    half = output.span / 2
    unit = (weight, head.output.bias.data, nn.Tanh if head.ends_in_tanh else nn.Hardtanh)
    return [*layers, unit, (torch.tensor([[half]]), torch.tensor([output.low + half]), nn.Identity)]
