"""Our encoder and heads as stock transformers models that give the same numbers.

A stock classifier is `[CLS]` -> dense -> tanh -> linear, on one text or one joint pair. A stock token
classifier is one linear layer on each token.
"""

from typing import Any, assert_never

import torch
from torch import Tensor
from transformers import AutoModel, AutoModelForSequenceClassification, AutoModelForTokenClassification, PreTrainedModel

from minbert_hf.model.configuration import label_fields
from minbert_hf.model.kinds import Classification, Multilabel, Regression, Spans
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.model.vocabulary import second_text_type

Weights = dict[str, Tensor]  # the `weight` and `bias` of a linear layer


def obstacle(task: Task, predictor: Predictor) -> str | None:
    """Why a `task` of the `predictor` has no stock form; None if it has one."""
    if task.siamese:
        return "it encodes the texts of a pair apart, and a stock classifier reads them together"
    if task.pair and predictor.config.second_text_type != second_text_type(predictor.tokenizer, predictor.config):
        return "it was trained with other token types than its tokenizer gives. Train it again from its backbone"
    if task.reads_tokens:
        return None if task.head == "linear" else f"its {task.head} head is not one linear layer"
    if task.pooling == "mean":
        return "it reads the mean of all tokens, and a stock classifier reads [CLS]"
    if (task.pooling, task.head) not in (("cls", "dense"), ("pooler", "linear")):
        return f"its {task.head} head on {task.pooling} pooling is not one tanh layer and one linear layer"
    if task.head == "linear" and task.output.is_bounded:
        return "it clips its score to the range, which a stock classifier cannot do"
    return None


def stock_encoder(model: MinBertForMultitask) -> PreTrainedModel:
    """The encoder of `model`, as the stock base model of its family."""
    stock = AutoModel.from_config(model.config.to_stock())
    stock.load_state_dict(model.bert.state_dict())
    return stock


def stock_class(task: Task) -> Any:
    """The auto class that loads the stock form of `task`."""
    return AutoModelForTokenClassification if task.reads_tokens else AutoModelForSequenceClassification


@torch.no_grad()
def stock_classifier(model: MinBertForMultitask, task: Task) -> PreTrainedModel:
    """The encoder of `model` with the head of one `task`, which must have no `obstacle`."""
    config = model.config.to_stock(classifier_dropout=task.dropout, **label_fields(task))
    if task.thresholds:  # transformers has no such field, and keeps it as it is
        config.thresholds = task.thresholds
    stock = stock_class(task).from_config(config)
    ours = model.bert.state_dict()
    # Some classifiers have no pooler.
    stock.base_model.load_state_dict({name: ours[name] for name in stock.base_model.state_dict()})
    for name, weights in _head_layers(model, task).items():
        stock.get_submodule(name).load_state_dict(weights)
    return stock


def _head_layers(model: MinBertForMultitask, task: Task) -> dict[str, Weights]:
    """By their names in the stock model."""
    family = model.config.family
    head = model.head(task)
    dense = (getattr(head, "dense", None) or model.bert.pooler.dense).state_dict()
    output = head.get_submodule("output").state_dict()
    match task.output:
        case Spans():
            return {"classifier": output}
        case Regression():
            dense, output = _layers_for_score(task.output, output, filler=dense)
        case Classification() | Multilabel():
            pass
        case _:
            assert_never(task.output)
    return {family.classifier_dense: dense, family.classifier_output: output}


def _layers_for_score(scores: Regression, unit: Weights, filler: Weights) -> tuple[Weights, Weights]:
    """Our score is one tanh `unit`. It becomes the dense layer's first, and the only one that the output reads."""
    dense = {name: torch.cat([unit[name], tensor[1:]]) for name, tensor in filler.items()}
    weight = torch.zeros_like(unit["weight"])
    weight[0, 0] = scores.span / 2
    return dense, {"weight": weight, "bias": torch.tensor([(scores.high + scores.low) / 2])}
