"""Our encoder and heads as stock transformers models that give the same numbers."""

import torch
from torch import Tensor
from transformers import AutoModel, AutoModelForSequenceClassification, PreTrainedModel

from minbert_hf.model.configuration import label_fields
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.model.vocabulary import second_text_type


def obstacle(task: Task, predictor: Predictor) -> str | None:
    """Why a task has no stock form, which is `[CLS]` -> dense + tanh -> linear on one joint input."""
    if task.siamese:
        return "it encodes the texts of a pair apart, and a stock classifier reads them together"
    if task.pair and predictor.config.second_text_type != second_text_type(predictor.tokenizer, predictor.config):
        return "it was trained with other token types than its tokenizer gives. Train it again from its backbone"
    if task.pooling == "mean":
        return "it reads the mean of all tokens, and a stock classifier reads [CLS]"
    if (task.pooling, task.head) == ("pooler", "linear"):
        return "it clips its score to the range, which a stock classifier cannot do" if task.range else None
    if (task.pooling, task.head) != ("cls", "dense"):
        return f"its {task.head} head on {task.pooling} pooling is not one tanh layer and one linear layer"
    return None


def stock_encoder(model: MinBertForMultitask) -> PreTrainedModel:
    stock = AutoModel.from_config(model.config.to_stock())
    stock.load_state_dict(model.bert.state_dict())
    return stock


@torch.no_grad()
def stock_classifier(model: MinBertForMultitask, task: Task) -> PreTrainedModel:
    config = model.config.to_stock(classifier_dropout=task.dropout, **label_fields(task))
    stock = AutoModelForSequenceClassification.from_config(config)
    is_bert = model.config.encoder_type == "bert"
    encoder = {name: tensor for name, tensor in model.bert.state_dict().items() if is_bert or "pooler" not in name}
    stock.base_model.load_state_dict(encoder)
    dense, output = _two_layers(model, task)
    (stock.bert.pooler if is_bert else stock.classifier).dense.load_state_dict(dense)
    (stock.classifier if is_bert else stock.classifier.out_proj).load_state_dict(output)
    return stock


def _two_layers(model: MinBertForMultitask, task: Task) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    head = model.head(task)
    dense = getattr(head, "dense", None) or model.bert.pooler.dense
    output = head.get_submodule("output").state_dict()
    if task.range is None:
        return dense.state_dict(), output
    # The score is one tanh unit. It becomes the dense layer's first, and the only one that the output reads.
    layer = {name: torch.cat([output[name], tensor[1:]]) for name, tensor in dense.state_dict().items()}
    (low, high), weight = task.range, torch.zeros_like(output["weight"])
    weight[0, 0] = (high - low) / 2
    return layer, {"weight": weight, "bias": torch.tensor([(high + low) / 2])}
