"""A recipe's tasks with their final rows: dev rows are held out, and leaking training rows are dropped."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from minbert_hf.data.examples import Examples
from minbert_hf.data.fingerprints import NO_FINGERPRINTS, fingerprints, union
from minbert_hf.data.kinds import targets_of
from minbert_hf.data.leaks import LeakGuard
from minbert_hf.data.sources import RawSources, TrainingSet, held_out_rows, parse_sources
from minbert_hf.data.splits import hold_out
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.tasks import Task
from minbert_hf.recipes import course
from minbert_hf.recipes.publishing import origin
from minbert_hf.recipes.recipe import PLAIN_DEV_FRACTION, Recipe
from minbert_hf.recipes.sections import Source

logger = logging.getLogger(__name__)

ENOUGH_SCORED_ROWS = 300  # an accuracy is then known to about 0.05, and a further fold would cost as much as the first


class TooFewDevRows(MinBertError):
    """A task cannot be scored."""


class SourceSummary(BaseModel):
    """What a run records of a source. It holds no row, but `origin` may be the name of a local file."""

    task: str
    role: str  # `train` or `dev`
    origin: str
    hub: str | None = None
    rows: int
    unlabelled: int = 0
    leaked: int = 0
    digest: str


@dataclass(frozen=True)
class Corpus:
    """All that a run trains on and is scored on."""

    tasks: dict[str, Task]
    training: list[TrainingSet]
    dev: dict[str, Examples]  # by task
    guard: LeakGuard
    summaries: dict[str, SourceSummary]  # by `TASK.train`, `TASK.extra.NAME` and `TASK.dev`

    def labelled_sets(self, task: str) -> list[TrainingSet]:
        """The training sets of a `task` in which each row has one label."""
        own = [part for part in self.training if part.task.name == task]
        return [part for part in own if part.source.labelled and part.class_sets is None]


def build_corpus(
    recipe: Recipe,
    raw: RawSources,
    known: Mapping[str, Task],
    trained: np.ndarray = NO_FINGERPRINTS,
    keeps_all: bool = False,
) -> Corpus:
    """Split and guard the rows.

    Args:
        recipe: Names the tasks.
        raw: The rows of their sources.
        known: The tasks that already have heads.
        trained: The sorted fingerprints of rows that must not become dev rows, such as those that the model knows.
        keeps_all: Hold out no rows. That is for a model whose scores come from folds.
    """
    parsed = parse_sources(recipe, raw, known)
    guard = LeakGuard(held_out_rows(recipe, raw))
    main_sets = [part for part in parsed.training if part.key == "train"]
    usual = 1 / recipe.evaluation.folds if recipe.evaluation.folds else PLAIN_DEV_FRACTION
    scored = {} if keeps_all else recipe.tasks
    fractions = {name: spec.dev_fraction or usual for name, spec in scored.items() if not spec.dev}
    held_out = hold_out(main_sets, fractions, guard.held_out, trained, recipe.seed)
    for examples in held_out.values():
        guard.add(examples.rows)

    dev = {name: (parsed.dev | held_out)[name] for name in scored}
    summaries = {}
    for name, spec in scored.items():
        _check_dev(parsed.tasks[name], len(dev[name]) if (spec.dev or spec.train).labelled else 0)
        unlabelled = raw[name]["dev"].unlabelled if spec.dev else 0
        summaries[f"{name}.dev"] = _summary(recipe, name, "dev", spec.dev, dev[name], unlabelled=unlabelled)

    training = []
    for part in parsed.training:
        name = part.task.name
        safe = part[guard.safe(part.fingerprints)]
        own_dev_rows = len(held_out[name]) if part.key == "train" and name in held_out else 0
        leaked = len(part.examples) - own_dev_rows - len(safe.examples)
        _report(safe, leaked, raw[name][part.key].table)
        unlabelled = raw[name][part.key].unlabelled
        summaries[part.name] = _summary(recipe, name, "train", part.source, safe.examples, unlabelled, leaked)
        training.append(safe)

    for name, task in parsed.tasks.items():
        has_new_classes = name not in known or known[name].output != task.output
        if has_new_classes and name not in recipe.taught_tasks():
            _check_classes(task, [part for part in training if part.task is task])
    return Corpus(parsed.tasks, training, dev, guard, summaries)


def build_folds(recipe: Recipe, raw: RawSources, known: Mapping[str, Task], trained: np.ndarray) -> list[Corpus]:
    """As `build_corpus`, for each of the recipe's folds that is needed. No row is held out twice."""
    folds = [build_corpus(recipe, raw, known, trained)]
    while len(folds) < (recipe.evaluation.folds or 0):
        if all(sum(len(fold.dev[name]) for fold in folds) >= ENOUGH_SCORED_ROWS for name in recipe.tasks):
            break
        trained = union(trained, *(fingerprints(examples.rows) for examples in folds[-1].dev.values()))
        try:
            folds.append(build_corpus(recipe, raw, known, trained))
        except TooFewDevRows:
            break
    return folds


def _report(safe: TrainingSet, leaked: int, table: str) -> None:
    rows = len(safe.examples)
    if not rows:
        reason = f": all {leaked:,} also occur in a dev or test split" if leaked else ""
        raise MinBertError(f"{table} has no rows to train on{reason}.")
    logger.info(f"{safe.name}: {rows:,} rows; dropped {leaked:,} that also occur in a dev or test split.")


def _check_dev(task: Task, labelled: int) -> None:
    if labelled < targets_of(task).fewest_dev_rows:
        raise TooFewDevRows(f"Task {task.name!r} has too few labelled dev rows to be scored ({labelled}).")


def _check_classes(task: Task, parts: Sequence[TrainingSet]) -> None:
    """Without a teacher, a class that has no training row is never learnt, or is forgotten in favour of new ones."""
    if not all(part.source.labelled for part in parts):  # the lack of a teacher is reported later
        return
    with_rows = set().union(*(part.classes_with_rows() for part in parts))
    if absent := [name for number, name in enumerate(targets_of(task).classes) if number not in with_rows]:
        raise MinBertError(
            f"Task {task.name!r} has no training row of the class {', '.join(map(repr, absent[:10]))}, apart from any "
            "that also occur in a dev or test split. Add rows of it, or list only the other classes under `labels`."
        )


def _summary(
    recipe: Recipe, task: str, role: str, source: Source | None, examples: Examples, unlabelled: int, leaked: int = 0
) -> SourceSummary:
    return SourceSummary(
        task=task,
        role=role,
        origin=origin(source, recipe),
        hub=course.resolved(source, recipe).hub if source else None,
        rows=len(examples),
        unlabelled=unlabelled,
        leaked=leaked,
        digest=examples.digest(),
    )
