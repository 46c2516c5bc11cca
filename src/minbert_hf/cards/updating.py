"""Carry a new licence, note or credit into a finished run's card, whose author may have edited it."""

import difflib
import logging
from pathlib import Path

from huggingface_hub import ModelCard

from minbert_hf.cards.card import Cards, write_card
from minbert_hf.cards.migrations import without_local_names
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.model.predictor import Predictor
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.storage.atomic import write_text
from minbert_hf.storage.model_folder import CARD_FILE

logger = logging.getLogger(__name__)


def update_card(folder: Path, old: RunRecord, new: RunRecord) -> bool:
    """Change those lines of the card in `folder` that differ between the `old` and the `new` record, if any do."""
    if _stated_on_card(old) == _stated_on_card(new):
        return False
    predictor = Predictor.from_pretrained(folder, device="cpu")
    path = folder / CARD_FILE
    if not path.is_file():
        write_card(predictor, new, folder)
        return True
    edited = without_local_names(ModelCard(path.read_text(encoding="utf-8")), old).content
    before = Cards(predictor, old).model().content
    after = Cards(predictor, new).model().content
    card = ModelCard(_with_change(edited, before, after))
    card.data["license"] = new.recipe["license"]
    write_text(path, card.content)
    logger.info("The card now has the recipe's licence, notes and credits.")
    return True


def _stated_on_card(record: RunRecord) -> list[str | None]:
    recipe = Recipe.from_record(record.recipe)
    return [recipe.license, recipe.notes, *(source.credit for source in recipe.sources())]


def _with_change(text: str, before: str, after: str) -> str:
    """Make the change from `before` to `after` in `text`, which is an edited copy of `before`."""
    old = before.splitlines(keepends=True)
    new = after.splitlines(keepends=True)
    position = 0
    for action, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if action == "equal":
            continue
        context = 0  # new lines are placed by the text above them
        while not "".join(old[old_start - context : old_end]).strip():
            context += 1
        removed = "".join(old[old_start - context : old_end])
        added = "".join(new[new_start - context : new_end])
        found = text.find(removed, position)
        if found < 0:
            logger.warning(f"The card was edited where it should now say {added.strip()!r:.200}. Add that by hand.")
            continue
        text = text[:found] + added + text[found + len(removed) :]
        position = found + len(added)
    return text
