"""Our encoder and heads as stock transformers models that give the same numbers.

A stock classifier is `[CLS]` -> dense -> activation -> linear, on one text or one joint pair. A stock token classifier
is one linear layer on each token. A family's `Classifier` record has the details.
"""

import math
from typing import Any, assert_never

import torch
from torch import Tensor, nn
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    PreTrainedConfig,
    PreTrainedModel,
)

from minbert_hf.model.configuration import MinBertConfig, label_fields
from minbert_hf.model.families import Classifier
from minbert_hf.model.heads import Head
from minbert_hf.model.kinds import Classification, Multilabel, Regression, Spans
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.modernbert import GLOBAL, LOCAL
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.model.vocabulary import second_text_type

Weights = dict[str, Tensor]  # the `weight` and `bias` of a layer

LARGE_CONSTANT = 4096.0  # against units from 0 to about 2; float16 still holds it


def obstacle(task: Task, predictor: Predictor) -> str | None:
    """Why a `task` of the `predictor` has no stock form; None if it has one."""
    if task.siamese:
        return "it encodes the texts of a pair apart, and a stock classifier reads them together"
    if task.pair and predictor.config.second_text_type != second_text_type(predictor.tokenizer, predictor.config):
        return "it was trained with other token types than its tokenizer gives. Train it again from its backbone"
    if task.reads_tokens:
        return None if task.head == "linear" else f"its {task.head} head is not one linear layer"
    if task.pooling == "mean" and not predictor.config.family.classifier.may_pool_mean:
        return "it reads the mean of all tokens, and a stock classifier reads [CLS]"
    if task.head != ("linear" if task.pooling == "pooler" else "dense"):
        return f"its {task.head} head on {task.pooling} pooling is not one dense layer and one linear layer"
    if task.head == "linear" and task.output.is_bounded:
        return "it clips its score to the range, which a stock classifier cannot do"
    return None


def stock_encoder(model: MinBertForMultitask) -> PreTrainedModel:
    """The encoder of `model`, as the stock base model of its family."""
    return _with_our_encoder(AutoModel.from_config(_stock_config(model.config)), model)


def stock_class(task: Task) -> Any:
    """The auto class that loads the stock form of `task`."""
    return AutoModelForTokenClassification if task.reads_tokens else AutoModelForSequenceClassification


@torch.no_grad()
def stock_classifier(model: MinBertForMultitask, task: Task) -> PreTrainedModel:
    """The encoder of `model` with the head of one `task`, which must have no `obstacle`."""
    classifier = model.config.family.classifier
    changes = label_fields(task)
    if task.dropout is not None:
        changes[classifier.dropout] = task.dropout
    if task.thresholds:  # transformers has no such field, and keeps it as it is
        changes["thresholds"] = task.thresholds
    if classifier.may_pool_mean:
        changes["classifier_pooling"] = "mean" if task.pooling == "mean" else "cls"
        changes["classifier_activation"] = "relu" if task.output.is_bounded else classifier.activation
        changes["classifier_bias"] = True
    stock = _with_our_encoder(stock_class(task).from_config(_stock_config(model.config, **changes)), model)
    for name, weights in _head_layers(model, task).items():
        stock.get_submodule(name).load_state_dict(weights)
    return stock


def _stock_config(config: MinBertConfig, **changes: Any) -> PreTrainedConfig:
    stock = config.to_stock(**changes)
    if ropes := config.family_settings.get("rope_parameters"):  # transformers 4 reads these in place of ModernBERT's
        kinds = [*stock.layer_types, GLOBAL]
        stock.global_rope_theta = ropes[GLOBAL]["rope_theta"]
        stock.local_rope_theta = ropes[LOCAL]["rope_theta"]
        stock.global_attn_every_n_layers = kinds.index(GLOBAL, 1)
    return stock


def _with_our_encoder(stock: PreTrainedModel, model: MinBertForMultitask) -> PreTrainedModel:
    ours = model.bert.state_dict()
    names = stock.base_model.state_dict()  # some have no pooler
    stock.base_model.load_state_dict({name: ours[model.config.family.our_name(name)] for name in names})
    return stock


def _head_layers(model: MinBertForMultitask, task: Task) -> dict[str, Weights]:
    """By their names in the stock model."""
    classifier = model.config.family.classifier
    head = model.head(task)
    assert isinstance(head, Head)
    first: nn.Module = model.bert.pooler if head.dense is None else head
    layers = {classifier.dense: first.get_submodule("dense").state_dict()}
    if classifier.norm:
        layers[classifier.norm] = first.get_submodule("norm").state_dict()
    output = head.output.state_dict()
    match task.output:
        case Spans():
            return (layers if classifier.dense_before_tags else {}) | {"classifier": output}
        case Regression():
            return _layers_for_score(task.output, output, classifier, layers)
        case Classification() | Multilabel():
            return layers | {classifier.output: output}
        case _:
            assert_never(task.output)


def _layers_for_score(
    scores: Regression, unit: Weights, classifier: Classifier, fillers: dict[str, Weights]
) -> dict[str, Weights]:
    """Our score is one `unit`. It becomes the dense layer's first, or its first two, which alone the output reads."""
    dense = {name: tensor.clone() for name, tensor in fillers[classifier.dense].items()}
    output = torch.zeros_like(unit["weight"])
    if classifier.activation == "tanh":
        dense["weight"][:1] = unit["weight"]
        dense["bias"][:1] = unit["bias"]
        output[0, 0] = scores.span / 2
        bias = (scores.high + scores.low) / 2
    else:  # x, clipped to the range from -1 to 1, is relu(x + 1) - relu(x - 1) - 1
        dense["weight"][:2] = unit["weight"]
        dense["bias"][:2] = unit["bias"] + torch.tensor([1, -1])
        output[0, :2] = torch.tensor([1, -1]) * scores.span / 2
        bias = scores.low
    layers = {classifier.dense: dense, classifier.output: {"weight": output, "bias": torch.tensor([bias])}}
    if classifier.norm:
        layers[classifier.norm] = _idle_norm(dense, fillers[classifier.norm])
    return layers


def _idle_norm(dense: Weights, like: Weights) -> Weights:
    """A layer norm that keeps the difference of the first two units of `dense`, whose other units are changed for it.

    One of them becomes a constant so large that it alone sets the standard deviation, which the norm's weight undoes.
    """
    dense["weight"][2:] = 0
    dense["bias"][2:] = 0
    dense["bias"][2] = LARGE_CONSTANT
    units = len(dense["bias"])
    deviation = LARGE_CONSTANT * math.sqrt(units - 1) / units
    return {name: torch.full_like(one, deviation if name == "weight" else 0) for name, one in like.items()}
