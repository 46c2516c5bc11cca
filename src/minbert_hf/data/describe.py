"""Complete a task from its recipe, the backbone's head of the same name, and its rows."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import Any

from minbert_hf.data.examples import RawExamples
from minbert_hf.data.labels import MAY_MEAN_MISSING, find_classes, is_no_then_yes
from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import TaskRecipe

logger = logging.getLogger(__name__)


def describe_task(name: str, recipe: Recipe, raw: Mapping[str, RawExamples], known: Task | None) -> Task:
    """`raw` holds the task's rows by source key."""
    spec = recipe.tasks[name]
    stated = {field.name: value for field in fields(Task) if (value := getattr(spec, field.name, None)) is not None}
    values: dict[str, Any] = (asdict(known) if known else {}) | {"name": name, "pair": raw["train"].pair} | stated
    if not values.get("labels") and not values.get("range"):
        values |= _classes_in_rows(spec, raw)
        logger.info(f"{name}: found {len(values['labels']):,} classes: {', '.join(values['labels']):.200}")
    task = Task(**values)
    if known and _head_shape(task) != _head_shape(known):
        raise MinBertError(
            f"The backbone already has a head {name!r} with other classes, range or shape. Give this task a new name."
        )
    _check_options(task, spec)
    _check_class_order(task, recipe)
    return task


def _classes_in_rows(spec: TaskRecipe, raw: Mapping[str, RawExamples]) -> dict[str, Any]:
    labelled = {key: source for key, source in spec.sources().items() if source.labelled and key not in ("dev", "test")}
    if list(labelled) == ["train"] and raw["train"].class_names and not spec.train.classes:
        return {"labels": raw["train"].class_names}
    cells = [cell for key, source in labelled.items() if not source.classes for cell in raw[key].named_cells()]
    labels = find_classes([*cells, *_mapped_classes(spec)], raw["train"].table)
    for name in sorted(set(labels) & set(MAY_MEAN_MISSING)):
        logger.warning(f"{raw['train'].table}: {name!r} is taken as a class. If it means no label, empty those cells.")
    return {"labels": labels, "numbered": is_no_then_yes(labels)}


def _mapped_classes(spec: TaskRecipe) -> list[str]:
    return [name for source in spec.sources().values() for names in (source.classes or {}).values() for name in names]


def _head_shape(task: Task) -> str:
    return json.dumps(asdict(replace(task, dropout=None, examples=())))


def _check_options(task: Task, spec: TaskRecipe) -> None:
    metrics = ("accuracy", "f1", "macro_f1") if task.labels else ("pearson", "spearman")
    checks = {
        f"`metric` must be {' or '.join(metrics)}": spec.metric in (None, *metrics),
        "`class_weights` needs classes": task.labels or not spec.class_weights,
        "`tune_threshold` needs exactly two classes": task.outputs == 2 or not spec.tune_threshold,
        "`swap_pairs` needs pairs": task.pair or not spec.swap_pairs,
        "`ordinal_smoothing` needs `labels`, in order": (task.labels and task.numbered) or not spec.ordinal_smoothing,
        "a source's `range` needs a task with scores": task.range or not any(s.range for s in spec.sources().values()),
        "a source's `classes` need a task with classes": task.labels or not _mapped_classes(spec),
        "`features` needs `encoding: siamese`": task.siamese or not spec.features,
    }
    if problems := [problem for problem, passed in checks.items() if not passed]:
        raise MinBertError(f"Task {task.name!r}: {'; '.join(problems)}.")
    for label in [*_mapped_classes(spec), *(spec.class_weights if isinstance(spec.class_weights, dict) else ())]:
        if label not in (task.labels or ()):
            raise MinBertError(f"Task {task.name!r} has no class {label!r}. {suggest(label, task.labels or ())}")


def _check_class_order(task: Task, recipe: Recipe) -> None:
    """Some settings take the second of two classes as "yes", which the alphabet must not decide."""
    spec = recipe.tasks[task.name]
    shapes_embeddings = task.pair and any(
        objective.loss in ("cosent", "ranking") and task.name in (objective.tasks or recipe.tasks)
        for objective in recipe.objectives.values()
    )
    depends_on_order = shapes_embeddings or task.head == "cosine" or spec.metric == "f1"
    if task.outputs == 2 and depends_on_order and not task.numbered and not spec.labels:
        raise MinBertError(
            f"Task {task.name!r}: which of {task.labels} means yes? List them under `labels`, with that one second."
        )
