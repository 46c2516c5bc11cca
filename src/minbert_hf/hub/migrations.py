"""Cards of format 1 named the user's own files, columns and folders. These must not be published."""

import json
import re
from pathlib import Path

import yaml
from huggingface_hub import ModelCard
from pydantic import ValidationError

from minbert_hf.evaluation.record import RunRecord
from minbert_hf.hub import markup
from minbert_hf.model.migrations import stored_format
from minbert_hf.recipes.publishing import LOCAL_FILE, for_publication
from minbert_hf.recipes.recipe import Recipe

NOT_A_FILE = ("held out from the training rows", "a dataset in memory", LOCAL_FILE)
SOURCE_TABLE = re.compile(r"^(\| task \| (?:dev data|source) \|.*\n\|---.*\n)((?:\|.*\n)+)", re.MULTILINE)
SECOND_CELL = re.compile(r"^(\| .*? \| )(.*?)(?= \| )", re.MULTILINE)
BACKBONE = re.compile(r", fine-tuned from .+?,(?= that serves the tasks| with sentence embeddings)")
RECIPE = re.compile(r"^(`{3,})yaml\n(backbone: .*?)\n\1$", re.MULTILINE | re.DOTALL)


def has_format_1_card(folder: Path) -> bool:
    if record := RunRecord.read(folder):
        return record.format == 1
    return stored_format(json.loads((folder / "config.json").read_bytes())) == 1


def without_local_names(card: ModelCard) -> ModelCard:
    """The same card, with whatever its author added. An export's card has no record beside it, so none is used."""
    for result in card.data.get("eval_results") or ():
        result.dataset_name = _public(result.dataset_name)
    backbone_is_local = not card.data.get("base_model")
    text = SOURCE_TABLE.sub(_public_table, card.text)
    text = RECIPE.sub(lambda found: _public_recipe(found[2], backbone_is_local), text)
    card.text = BACKBONE.sub("", text) if backbone_is_local else text
    return card


def _public(origin: str) -> str:
    """A Hub dataset's name has a slash, and a file's cannot."""
    return origin if "/" in origin or origin in NOT_A_FILE else LOCAL_FILE


def _public_table(table: re.Match[str]) -> str:
    return table[1] + SECOND_CELL.sub(lambda row: row[1] + _public(row[2]), table[2])


def _public_recipe(text: str, backbone_is_local: bool) -> str:
    try:
        recipe = Recipe.from_record(yaml.safe_load(text))
    except (yaml.YAMLError, ValidationError):  # edited by hand, so we cannot tell what in it is local
        return ""
    if backbone_is_local:
        recipe.backbone = "./"
    if recipe.distillation and "/" not in recipe.distillation.teacher:
        recipe.distillation.teacher = "./"
    return markup.fenced(for_publication(recipe).to_yaml(), "yaml")
