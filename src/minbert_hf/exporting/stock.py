"""Our encoder and heads as stock transformers models that give the same numbers.

A stock classifier is `[CLS]` -> dense -> tanh -> linear, on one text or one joint pair.
"""

from typing import assert_never

import torch
from torch import Tensor
from transformers import AutoModel, AutoModelForSequenceClassification, PreTrainedModel

from minbert_hf.model.configuration import label_fields
from minbert_hf.model.kinds import Classification, Regression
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


@torch.no_grad()
def stock_classifier(model: MinBertForMultitask, task: Task) -> PreTrainedModel:
    """The encoder of `model` with the head of one `task`, which must have no `obstacle`."""
    config = model.config.to_stock(classifier_dropout=task.dropout, **label_fields(task))
    stock = AutoModelForSequenceClassification.from_config(config)
    ours = model.bert.state_dict()
    # Some families' classifiers have no pooler.
    stock.base_model.load_state_dict({name: ours[name] for name in stock.base_model.state_dict()})
    dense, output = _two_layers(model, task)
    stock.get_submodule(model.config.family.classifier_dense).load_state_dict(dense)
    stock.get_submodule(model.config.family.classifier_output).load_state_dict(output)
    return stock


def _two_layers(model: MinBertForMultitask, task: Task) -> tuple[Weights, Weights]:
    head = model.head(task)
    dense = (getattr(head, "dense", None) or model.bert.pooler.dense).state_dict()
    output = head.get_submodule("output").state_dict()
    match task.output:
        case Classification():
            return dense, output
        case Regression():
            return _layers_for_score(task.output, output, filler=dense)
        case _:
            assert_never(task.output)


def _layers_for_score(scores: Regression, unit: Weights, filler: Weights) -> tuple[Weights, Weights]:
    """Our score is one tanh `unit`. It becomes the dense layer's first, and the only one that the output reads."""
    dense = {name: torch.cat([unit[name], tensor[1:]]) for name, tensor in filler.items()}
    weight = torch.zeros_like(unit["weight"])
    weight[0, 0] = scores.span / 2
    return dense, {"weight": weight, "bias": torch.tensor([(scores.high + scores.low) / 2])}
