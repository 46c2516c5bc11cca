"""Cards of format 1 named the user's own files, columns and folders. These must not be published."""

import re

import yaml
from huggingface_hub import ModelCard
from pydantic import ValidationError

from minbert_hf.cards import markup
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.recipes.publishing import LOCAL_FILE, for_publication, public_origin
from minbert_hf.recipes.recipe import Recipe

# An editor may have aligned the tables' columns.
SOURCE_TABLE = re.compile(r"^(\| +task +\| +(?:dev data|source) +\|.*\n\|[ :-].*\n)((?:\|.*\n)+)", re.MULTILINE)
SECOND_CELL = re.compile(r"^(\| .*? \| +)(.*?)(?= +\| )", re.MULTILINE)
BACKBONE = re.compile(r",? fine-tuned from .+?(?:,(?= that serves| with sentence embeddings)|(?=, as a stock))")
RECIPE = re.compile(r"^(`{3,})yaml\n(backbone: .*?)\n\1$", re.MULTILINE | re.DOTALL)


def without_local_names(card: ModelCard, record: RunRecord | None) -> ModelCard:
    """The same `card`, with whatever its author added. Without the run's `record`, it may be of any format."""
    if record and record.format > 1:
        return card
    for result in card.data.get("eval_results") or ():
        result.dataset_name = public_origin(result.dataset_name)
    backbone_is_local = not card.data.get("base_model")
    text = SOURCE_TABLE.sub(_public_table, card.text)
    text = RECIPE.sub(lambda found: _public_recipe(found[2], backbone_is_local), text)
    if backbone_is_local:
        text = BACKBONE.sub("", text)
    for source in record.sources.values() if record else ():  # wherever an edit has moved them
        if public_origin(source.origin) == LOCAL_FILE and "." in source.origin:
            text = text.replace(markup.text(source.origin), LOCAL_FILE)
    card.text = text
    return card


def _public_table(table: re.Match[str]) -> str:
    header, rows = table.groups()
    return header + SECOND_CELL.sub(lambda row: row[1] + public_origin(row[2]), rows)


def _public_recipe(text: str, backbone_is_local: bool) -> str:
    try:
        recipe = Recipe.from_record(yaml.safe_load(text))
    except yaml.YAMLError, ValidationError:  # edited by hand, so we cannot tell what in it is local
        return ""
    # The card has only the last name of a folder. A path in its place makes `for_publication` know it as local.
    if backbone_is_local:
        recipe.backbone = "./"
    if recipe.distillation and "/" not in recipe.distillation.teacher:
        recipe.distillation.teacher = "./"
    return markup.fenced(for_publication(recipe).to_yaml(), "yaml")
