"""From a recipe's backbone to the model that is trained."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
import transformers
from transformers import PreTrainedTokenizerBase

from minbert_hf.evaluation.caveats import caveat_of, reads_quora
from minbert_hf.model.configuration import MinBertConfig
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.tasks import Task
from minbert_hf.model.vocabulary import complete_config, load_tokenizer, with_added_tokens_as_words
from minbert_hf.recipes.recipe import Recipe

logger = logging.getLogger(__name__)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide progress bars, and load reports whose findings are expected or checked by us."""
    verbosity, had_bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_bars:
            transformers.logging.enable_progress_bar()


def load_config(recipe: Recipe) -> MinBertConfig:
    config = MinBertConfig.from_pretrained(recipe.backbone)
    if config.onnx:
        raise MinBertError("An ONNX export cannot be trained. As `backbone`, name the model that it came from.")
    return config


def load_model(
    recipe: Recipe, config: MinBertConfig, tasks: Mapping[str, Task], began_in_format_1: bool
) -> tuple[MinBertForMultitask, PreTrainedTokenizerBase]:
    """The backbone with the heads that it has, and new ones for the other `tasks`."""
    inherited = config.all_tasks()
    changes: dict[str, object] = {"tasks": list((inherited | dict(tasks)).values())}
    if recipe.layers:
        if recipe.layers > config.num_hidden_layers:
            raise MinBertError(f"`layers` is {recipe.layers}, but the backbone has {config.num_hidden_layers}.")
        if inherited.keys() - tasks.keys():
            raise MinBertError("`layers` would cut the encoder under heads that this recipe does not train again.")
        changes["num_hidden_layers"] = recipe.layers
    if began_in_format_1:  # its weights have learnt these types
        changes["second_text_type"] = int(config.type_vocab_size > 1)
    torch.manual_seed(recipe.seed)
    model = MinBertForMultitask.from_pretrained(recipe.backbone, dtype=torch.float32, **changes)
    if recipe.dropout is not None:
        model.set_dropout(recipe.dropout)
    for name, task in tasks.items():
        dense = getattr(model.head(task), "dense", None)
        if name not in inherited and task.head == "dense" and not task.siamese and dense is not None:
            dense.load_state_dict(model.bert.pooler.dense.state_dict())  # as a stock classifier starts

    tokenizer = load_tokenizer(recipe.backbone, config, split_special_tokens=True)
    if not began_in_format_1 and inherited.keys() <= tasks.keys():  # other heads keep the tokens that they learnt
        tokenizer = with_added_tokens_as_words(tokenizer)
    if (recipe.max_length or 0) > config.max_tokens:
        raise MinBertError(f"`max_length` is {recipe.max_length}, but the backbone reads at most {config.max_tokens}.")
    tokenizer.model_max_length = recipe.max_length or tokenizer.model_max_length
    complete_config(model.config, tokenizer)
    if reads_quora(recipe):
        model.config.caveat = model.config.caveat or caveat_of(recipe.backbone)
    return model, tokenizer


def freeze(model: MinBertForMultitask, recipe: Recipe) -> bool:
    """Apply `recipe.freeze`, and say whether the whole encoder is frozen."""
    bert, untrained = model.bert, [name for name in model.config.all_tasks() if name not in recipe.tasks]
    frozen = recipe.freeze if recipe.freeze != "auto" else "encoder" if untrained else "embeddings"
    if isinstance(frozen, int) and frozen >= len(bert.encoder.layer):
        raise MinBertError(f"`freeze` is {frozen}, but there are {len(bert.encoder.layer)} layers. Use freeze=encoder.")
    if frozen == "encoder" and recipe.objectives:
        raise MinBertError("`objectives` train only the encoder, which is frozen. Set objectives=null or `freeze`.")
    if untrained:
        effect = (
            "keep their answers, as the encoder is frozen" if frozen == "encoder" else "will drift with the encoder"
        )
        logger.warning("The backbone's heads that this recipe does not train (%s) %s.", ", ".join(untrained), effect)

    bert.requires_grad_(frozen != "encoder")
    bert.embeddings.requires_grad_(frozen == "nothing")
    bert.encoder.layer[: frozen if isinstance(frozen, int) else 0].requires_grad_(False)
    for layer in bert.encoder.layer:
        # It shifts all of a query's scores alike, so its gradient is rounding noise, which Adam would magnify.
        layer.get_parameter("attention.self.key.bias").requires_grad_(False)
    return frozen == "encoder"
