"""Complete a task from its recipe, the backbone's head of the same name, and its rows."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from minbert_hf.data.examples import RawExamples
from minbert_hf.data.finding import Finder
from minbert_hf.data.kinds import targets_of
from minbert_hf.data.labels import class_key
from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.model.kinds import KindName
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import TaskRecipe

logger = logging.getLogger(__name__)


def describe_task(name: str, recipe: Recipe, raw: Mapping[str, RawExamples], known: Task | None) -> Task:
    """The whole description of a task.

    Args:
        name: The task's name in the recipe.
        recipe: What it states comes first.
        raw: The task's rows, by source key.
        known: The backbone's task of this name, if it has one.
    """
    spec = recipe.tasks[name]
    values: dict[str, Any] = asdict(known) if known else {}
    values |= {"name": name, "pair": raw["train"].pair} | spec.stated_fields()
    if spec.train.range and not values.get("labels"):
        values["range"] = values.get("range") or spec.train.range
    finder = _finder(name, spec, raw)
    if not values.get("kind"):
        values["kind"] = "regression" if values.get("range") else finder.kind(values.get("labels"))
    values |= finder.missing_fields(values["kind"], values)
    task = Task(**values)
    if known and not spec.labels and not task.numbered:
        task = _with_new_classes(task, values["kind"], finder)
    if known and not _grows_from(known, task):
        raise MinBertError(
            f"The backbone already has a head {name!r} with other classes, range or shape. It may only gain classes. "
            "Give this task a new name."
        )
    _check_options(task, spec)
    _check_class_order(task, recipe)
    return task


def _finder(name: str, spec: TaskRecipe, raw: Mapping[str, RawExamples]) -> Finder:
    own = [key for key, source in spec.sources().items() if source.labelled and not source.classes and not source.range]
    return Finder(
        task=name,
        training=[raw[key] for key in spec.training_sources() if key in own],
        dev=[raw["dev"]] if "dev" in own else [],
        mapped=_mapped_classes(spec),
        table=raw["train"].table,
    )


def _mapped_classes(spec: TaskRecipe) -> list[str]:
    """The classes onto which the sources map labels of their own."""
    mappings = [source.classes for source in spec.sources().values() if source.classes]
    return [name for mapping in mappings for names in mapping.values() for name in names]


def _with_new_classes(task: Task, kind: KindName, finder: Finder) -> Task:
    """The `task` of an existing head. If it cannot read its training rows, their other classes follow its own."""
    targets = targets_of(task)
    try:
        for raw in finder.training if targets.classes else ():
            targets.parse(raw)
    except MinBertError:
        own = {class_key(name) for name in targets.classes}
        new = [name for name in finder.missing_fields(kind, {})["labels"] if class_key(name) not in own]
        if new:  # otherwise the same error comes again when the rows are read
            logger.info(f"{task.name}: the backbone's head gains {', '.join(new):.200}.")
        return replace(task, labels=[*targets.classes, *new])
    return task


def _grows_from(known: Task, task: Task) -> bool:
    """Whether the head of the `known` task is that of `task`, but for classes that it lacks."""
    old = targets_of(known).classes
    if set(old) < set(targets_of(task).classes):
        task = replace(task, labels=old, thresholds=None)
    return _head_shape(task) == _head_shape(known)


def _head_shape(task: Task) -> Any:
    """As JSON values, among which a stored list equals a tuple."""
    shape = replace(task, dropout=None, examples=(), thresholds=None, whole_words=None, long_texts="cut")
    return json.loads(json.dumps(asdict(shape)))


def _check_options(task: Task, spec: TaskRecipe) -> None:
    targets = targets_of(task)
    problems = targets.unsuited_options(spec)
    if spec.swap_pairs and not task.pair:
        problems.append("`swap_pairs` needs pairs")
    if spec.head_start == "from_rows" and (task.reads_tokens or not spec.train.labelled):
        problems.append("`head_start: from_rows` needs a label for each whole row")
    if spec.features and not task.siamese:
        problems.append("`features` needs `encoding: siamese`")
    if problems:
        raise MinBertError(f"Task {task.name!r}: {'; '.join(problems)}.")
    weighted = list(spec.class_weights) if isinstance(spec.class_weights, dict) else []
    for label in [*_mapped_classes(spec), *weighted]:
        if label not in targets.classes:
            raise MinBertError(f"Task {task.name!r} has no class {label!r}. {suggest(label, targets.classes)}")


def _check_class_order(task: Task, recipe: Recipe) -> None:
    """Some settings take the second of two classes as "yes", which the alphabet must not decide."""
    spec = recipe.tasks[task.name]
    classes = targets_of(task).classes
    if len(classes) != 2 or not targets_of(task).grades_pairs or task.numbered or spec.labels:
        return
    on_pairs = [objective for objective in recipe.objectives.values() if objective.compares_pairs]
    shapes_embeddings = task.pair and any(task.name in (objective.tasks or recipe.tasks) for objective in on_pairs)
    needs_order = task.head == "cosine" and spec.head_start != "from_rows"  # the rows would tell it
    if shapes_embeddings or needs_order or spec.metric == "f1":
        raise MinBertError(
            f"Task {task.name!r}: which of {classes} means yes? List them under `labels`, with that one second."
        )
