"""Whether a command asks for the run that a folder holds, and how that run goes on."""

import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from minbert_hf.evaluation.record import RunRecord
from minbert_hf.recipes.migrations import FORMAT_1_SETTINGS
from minbert_hf.recipes.publishing import is_local_model
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.storage.model_folder import model_digest

logger = logging.getLogger(__name__)

# These do not change the model.
FREE_FIELDS = {
    *("checkpoint", "trackers", "push", "license", "notes"),
    *("tokens_at_once", "activation_checkpointing", "compile", "data_dir", "encoding"),
}
# These say where a source's rows are and how to read them. The rows themselves are compared.
FREE_SOURCE_FIELDS = {"file", "sheet", "header", "encoding", "columns", "credit"}


def as_begun(recipe: Recipe, earlier: RunRecord) -> Recipe:
    """The `recipe` with what was chosen for the `earlier` run, which keeps that whatever would be chosen today."""
    if earlier.started_in_format == 1:
        return recipe.model_copy(update=FORMAT_1_SETTINGS).validated().filled(recipe.objective_poolings("mean"))
    return recipe.filled(earlier.choices)


def recipe_changes(earlier: RunRecord, recipe: Recipe) -> list[str]:
    """A phrase for each difference between the `earlier` run's recipe and `recipe` that would change the model."""
    # Through the schema, so that a field that was added since that run counts with its default.
    old = Recipe.from_record(earlier.recipe)
    recipe = as_begun(recipe, earlier)
    may_move = earlier.backbone_digest is not None or _has_moved(old.backbone, recipe.backbone)
    return list(_differences(_decisive_values(old, may_move), _decisive_values(recipe, may_move)))


def data_changes(earlier: RunRecord, record: RunRecord) -> list[str]:
    """A phrase for each difference in the rows and models behind the `earlier` record and today's `record`."""
    changes = []
    for name, source in record.sources.items():
        if source.digest != earlier.sources[name].digest:
            changes.append(f"{name} ({source.origin}) changed")
    changes += class_changes(earlier.classes, record.classes)
    if earlier.teacher_digest != record.teacher_digest:
        changes.append("the teacher changed")
    if earlier.backbone_digest != record.backbone_digest:
        changes.append("the backbone changed")
    return changes


def class_changes(old: Mapping[str, list[str]], new: Mapping[str, list[str]]) -> list[str]:
    """A phrase for each task whose `old` classes are not its `new` ones."""
    changes = []
    for task, classes in new.items():
        if old.get(task, classes) != classes:
            lost = [name for name in old[task] if name not in classes]
            gained = [name for name in classes if name not in old[task]]
            detail = f"lost {lost!r:.200} and gained {gained!r:.200}" if lost or gained else "are in another order"
            changes.append(f"the classes of {task} {detail}")
    return changes


def continued(earlier: RunRecord, record: RunRecord) -> RunRecord:
    """The record with which the `earlier`, stopped run goes on under today's plan, which `record` describes."""
    same_dev = all(
        source.digest == earlier.sources[name].digest for name, source in record.sources.items() if source.role == "dev"
    )
    if earlier.plan_digest != record.plan_digest:
        logger.warning(
            f"This run was started under another plan, of {earlier.steps:,} steps. "
            f"It keeps its weights and optimiser state, and goes on with the right plan, of {record.steps:,} steps."
        )
    if not same_dev:
        logger.warning("It is now scored on other dev rows, none of which it was trained on.")
    kept = {"history": earlier.history, "log_files": earlier.log_files, "choices": earlier.choices}
    # Scores on other rows cannot be compared, so the next evaluation then gives the best model.
    return record.model_copy(update=kept | {"best": earlier.best if same_dev else None})


def _has_moved(old: str, new: str) -> bool:
    """Without a digest, as in format 1: the folder has kept its name, and its old place is gone or holds the same."""
    if old == new or Path(old).name != Path(new).name or not Path(new).is_dir():
        return False
    return not Path(old).exists() or model_digest(old) == model_digest(new)


def _decisive_values(recipe: Recipe, backbone_may_move: bool) -> dict[str, Any]:
    """The recipe without its free fields, and without the place of a local model, which may move."""
    values = recipe.model_dump(mode="json", exclude=FREE_FIELDS)
    if is_local_model(recipe.backbone) and backbone_may_move:
        values["backbone"] = "a local folder"
    if recipe.distillation:
        del values["distillation"]["teacher"]
    for task in values["tasks"].values():
        for source in filter(None, [task["train"], task["dev"], task["test"], *task["extra"].values()]):
            for field in FREE_SOURCE_FIELDS:
                del source[field]
    return values


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        if old.keys() == new.keys() and list(old) != list(new):
            yield f"the order of {key.rstrip('.')} is another"
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}{name}.")
    elif old != new:
        yield f"{key.rstrip('.')} was {_shown(old)} and is now {_shown(new)}"


def _shown(value: Any) -> str:
    return "set" if isinstance(value, dict) else json.dumps(value)
