"""From a recipe's backbone to the model that is trained, and its tokenizer."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace

import torch
import transformers
from transformers import PreTrainedTokenizerBase

from minbert_hf.evaluation.caveats import caveat_for_run
from minbert_hf.model.configuration import MinBertConfig
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.heads import Head
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.tasks import Task
from minbert_hf.model.vocabulary import complete_config, load_tokenizer, with_added_tokens_as_words
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.storage.sentence_modules import SentenceModules, UnknownModule, read_modules

logger = logging.getLogger(__name__)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide progress bars, and load reports whose findings are expected or checked by us."""
    verbosity = transformers.logging.get_verbosity()
    had_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_bars:
            transformers.logging.enable_progress_bar()


def load_config(recipe: Recipe) -> MinBertConfig:
    """That of the `recipe`'s backbone, with the definition of sentence vectors that the new model gets."""
    config = MinBertConfig.from_pretrained(recipe.backbone)
    if config.onnx:
        raise MinBertError("An ONNX export cannot be trained. As `backbone`, name the model that it came from.")
    if recipe.embeddings == "mean":
        config.embedding = None
    elif modules := _sentence_modules(recipe, config):
        config.embedding = asdict(modules.embedding)
    return config


def load_model(
    recipe: Recipe, config: MinBertConfig, tasks: Mapping[str, Task], began_in_format_1: bool
) -> tuple[MinBertForMultitask, PreTrainedTokenizerBase]:
    """The model to train, and its tokenizer.

    Args:
        recipe: Names the backbone.
        config: The backbone's.
        tasks: Those to train. Each gets a new head, unless the backbone has one of that name.
        began_in_format_1: Whether the run's weights have learnt that format's token types and added tokens.
    """
    inherited = config.all_tasks()
    keeps_other_heads = not inherited.keys() <= tasks.keys()
    grown = [task for name, task in tasks.items() if name in inherited and inherited[name].output != task.output]
    as_stored = {task.name: replace(inherited[task.name], dropout=task.dropout) for task in grown}
    changes: dict[str, object] = {"tasks": list((inherited | dict(tasks) | as_stored).values())}
    changes["embedding"] = config.embedding
    if config.embedding and recipe.max_length:
        changes["embedding"] = replace(config.get_embedding(), max_tokens=None)
    if recipe.layers:
        if recipe.layers > config.num_hidden_layers:
            raise MinBertError(f"`layers` is {recipe.layers}, but the backbone has {config.num_hidden_layers}.")
        if keeps_other_heads:
            raise MinBertError("`layers` would cut the encoder under heads that this recipe does not train again.")
        changes["num_hidden_layers"] = recipe.layers
    if began_in_format_1:
        changes["second_text_type"] = int(config.type_vocab_size > 1)
    torch.manual_seed(recipe.seed)
    model = MinBertForMultitask.from_pretrained(recipe.backbone, dtype=torch.float32, **changes)
    for parameter in model.parameters():  # they lie unaligned in a mapped file, which slows a CPU's every step
        parameter.data = parameter.data.clone()
    if config.embedding and (modules := _sentence_modules(recipe, config)):
        model.projection = modules.projection
    for task in grown:
        model.add_classes(task)
    if recipe.dropout is not None:
        model.set_dropout(recipe.dropout)
    for name in tasks.keys() - inherited.keys():
        _start_from_pooler(model, tasks[name])

    tokenizer = _load_tokenizer(recipe, config)
    if not began_in_format_1 and not keeps_other_heads:  # those keep the tokens that they have learnt
        tokenizer = with_added_tokens_as_words(tokenizer)
    complete_config(model.config, tokenizer)
    model.config.caveat = caveat_for_run(config, recipe) or config.caveat
    return model, tokenizer


def freeze(model: MinBertForMultitask, recipe: Recipe) -> bool:
    """Freeze the parts of the `model` that the `recipe` does not train, and say whether that is the whole encoder."""
    other_heads = [name for name in model.config.all_tasks() if name not in recipe.tasks]
    frozen = recipe.freeze
    if frozen == "auto":
        frozen = "encoder" if other_heads else "embeddings"
    if frozen == "encoder" and recipe.objectives:
        raise MinBertError("`objectives` train only the encoder, which is frozen. Set objectives=null or `freeze`.")
    if other_heads:
        effect = "will drift with the encoder"
        if frozen == "encoder":
            effect = "keep their answers, as the encoder is frozen"
        logger.warning(f"The backbone's heads that this recipe does not train ({', '.join(other_heads)}) {effect}.")
    if frozen == "encoder":
        model.bert.requires_grad_(False)
        model.projection.requires_grad_(False)
        return True

    embeddings, *layers = model.bert.parts_by_depth()
    if isinstance(frozen, int) and frozen >= len(layers):
        raise MinBertError(f"`freeze` is {frozen}, but there are {len(layers)} layers. Use freeze=encoder.")
    embeddings.requires_grad_(frozen == "nothing")
    if isinstance(frozen, int):
        for layer in layers[:frozen]:
            layer.requires_grad_(False)
    for parameter in model.bert.parameters_without_effect():  # Adam would magnify the noise in their gradients
        parameter.requires_grad_(False)
    return False


def _sentence_modules(recipe: Recipe, config: MinBertConfig) -> SentenceModules | None:
    """Those of a sentence-transformers backbone. One of our own models has them in its config and its weights."""
    try:
        return None if config.tasks else read_modules(recipe.backbone, config.hidden_size)
    except UnknownModule as error:
        raise MinBertError(
            f"minBERT cannot give the sentence vectors of {recipe.backbone}: {error}. "
            "To train on its encoder all the same, with the mean of the tokens as vectors, set embeddings=mean."
        ) from None


def _start_from_pooler(model: MinBertForMultitask, task: Task) -> None:
    """A stock classifier's dense layer starts as the backbone's pooler, and so does ours."""
    head = model.head(task)
    if isinstance(head, Head) and head.dense is not None and task.head != "mlp" and not task.siamese:
        head.load_state_dict(model.bert.pooler.state_dict(), strict=False)


def _load_tokenizer(recipe: Recipe, config: MinBertConfig) -> PreTrainedTokenizerBase:
    tokenizer = load_tokenizer(recipe.backbone, config, split_special_tokens=True)
    if recipe.max_length:
        if recipe.max_length > config.max_tokens:
            raise MinBertError(
                f"`max_length` is {recipe.max_length}, but the backbone reads at most {config.max_tokens}."
            )
        tokenizer.model_max_length = recipe.max_length
    return tokenizer
