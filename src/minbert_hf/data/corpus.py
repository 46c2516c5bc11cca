"""Read and check everything that a recipe names: its tasks, their training rows and their dev rows."""

import hashlib
import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
from pydantic import BaseModel

from minbert_hf.data.examples import Examples, RawExamples
from minbert_hf.data.labels import class_name, class_parser, find_classes
from minbert_hf.data.leaks import LeakGuard
from minbert_hf.data.sources import local_file, open_source
from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.model.tasks import Task
from minbert_hf.model.tokenization import Row
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import Source, TaskRecipe

logger = logging.getLogger(__name__)

COURSE_HELD_OUT = ("*-test-student.csv", "*-dev.csv")


class SourceSummary(BaseModel):
    """What a run records of a source. It holds no row and no path."""

    task: str
    role: str
    origin: str
    hub: str | None = None
    credit: str | None = None
    rows: int
    unlabelled: int = 0
    leaked: int = 0
    digest: str


@dataclass(frozen=True)
class TrainingSet:
    name: str
    task: Task
    source: Source
    examples: Examples
    class_sets: np.ndarray | None  # (the source's classes, the task's) where one label stands for several classes


@dataclass(frozen=True)
class Corpus:
    tasks: dict[str, Task]
    training: list[TrainingSet]
    dev: dict[str, Examples]
    guard: LeakGuard
    summaries: dict[str, SourceSummary]


def read_sources(recipe: Recipe) -> dict[tuple[str, str], RawExamples]:
    """The rows of every source, by task and by `train`, `dev`, `test` or `extra.NAME`. All problems come at once."""
    if recipe.data_dir and not recipe.data_dir.is_dir():
        raise MinBertError(f"--data-dir {recipe.data_dir} is not a folder.")
    raw, problems = {}, []
    for name, task in recipe.tasks.items():
        pair = task.pair
        for key, source in task.sources().items():
            if key == "test" and source.course_file and recipe.data_dir:
                continue  # `_course_rows` reads those that the folder has
            try:
                with open_source(source, key.partition(".")[0], recipe) as table:
                    labelled = source.labelled and key != "test"
                    raw[name, key] = RawExamples.read(table, source.columns, pair, name if labelled else None)
                pair = raw[name, key].pair
            except MinBertError as error:
                if source.hub and not local_file(source, recipe):
                    raise  # every other source would wait for the Hub too
                problems.append(str(error))
    if problems:
        raise MinBertError(" ".join(dict.fromkeys(problems)))
    return raw


def build_corpus(recipe: Recipe, raw: Mapping[tuple[str, str], RawExamples], known: Mapping[str, Task]) -> Corpus:
    """`known` are the tasks that the backbone already has heads for."""
    tasks, training, dev, summaries = {}, {}, {}, {}
    for name, spec in recipe.tasks.items():
        sources = {key: source for key, source in spec.sources().items() if key != "test"}
        tasks[name] = task = _describe_task(name, spec, {key: raw[name, key] for key in sources}, known.get(name))
        for key, source in sources.items():
            examples, class_sets = _parse_labels(raw[name, key], task, source)
            if key == "dev":
                dev[name] = examples
            else:
                training[name, key] = TrainingSet(f"{name}.{key}", task, source, examples, class_sets)
            if key in ("train", "dev") and class_sets is not None:
                raise MinBertError(f"tasks.{name}.{key}: a label may stand for several classes only under `extra`.")
        if name not in dev:
            whole = training[name, "train"]
            kept, dev[name] = hold_out(whole.examples, task, spec.dev_fraction, recipe.seed)
            training[name, "train"] = replace(whole, examples=kept)
        if len(dev[name]) < (1 if task.labels else 2) or np.isnan(dev[name].labels).any():
            raise MinBertError(f"Task {name!r} has too few labelled dev rows to be scored ({len(dev[name])}).")
        unlabelled = len(raw[name, "dev"].unlabelled) if spec.dev else 0
        summaries[f"{name}.dev"] = _summary(recipe, name, "dev", spec.dev, dev[name], unlabelled=unlabelled)

    held_out = [row for examples in dev.values() for row in examples.rows]
    held_out += [row for (_, key), rows in raw.items() if key == "dev" for row in rows.unlabelled]
    held_out += [row for (_, key), rows in raw.items() if key == "test" for row in rows.rows]
    guard = LeakGuard([*held_out, *_course_rows(recipe)])

    for (name, key), part in training.items():
        safe = part.examples[guard.safe(part.examples.rows)]
        leaked = len(part.examples) - len(safe)
        if not len(safe):
            reason = f": all {leaked:,} also occur in a dev or test split" if leaked else ""
            raise MinBertError(f"{raw[name, key].table} has no rows to train on{reason}.")
        logger.info(f"{part.name}: {len(safe):,} rows; dropped {leaked:,} that also occur in a dev or test split.")
        training[name, key] = replace(part, examples=safe)
        counts = {"leaked": leaked, "unlabelled": len(raw[name, key].unlabelled)}
        summaries[part.name] = _summary(recipe, name, "train", part.source, safe, **counts)
    return Corpus(tasks, list(training.values()), dev, guard, summaries)


def hold_out(examples: Examples, task: Task, fraction: float, seed: int) -> tuple[Examples, Examples]:
    """Training and dev rows. Taking evenly from the rows in label order stratifies classes and scores alike."""
    order = np.lexsort((np.random.default_rng(seed).random(len(examples)), examples.labels))
    if task.labels:  # each class keeps a row to train on
        order = order[1:][np.diff(examples.labels[order]) == 0]
    count = min(len(order), max(2, round(fraction * len(examples))))
    dev = np.sort(order[((np.arange(count) + 0.5) * len(order) / max(count, 1)).astype(int)])
    return examples[np.setdiff1d(np.arange(len(examples)), dev)], examples[dev]


def _describe_task(name: str, spec: TaskRecipe, raw: Mapping[str, RawExamples], known: Task | None) -> Task:
    stated = {field.name: value for field in fields(Task) if (value := getattr(spec, field.name, None)) is not None}
    values: dict[str, Any] = (asdict(known) if known else {}) | {"name": name, "pair": raw["train"].pair} | stated
    if not values.get("labels") and not values.get("range"):
        sources = spec.sources()
        parts = [key for key in raw if key != "dev" and sources[key].labelled]
        cells = [cell for key in parts if not sources[key].classes for cell in raw[key].named_cells()]
        cells += [label for key in parts for labels in (sources[key].classes or {}).values() for label in labels]
        values["labels"] = raw["train"].class_names if len(parts) == 1 and not spec.train.classes else None
        values["labels"] = values["labels"] or find_classes(cells, raw["train"].table)
    task = Task(**values)
    if known and _head_shape(task) != _head_shape(known):
        raise MinBertError(
            f"The backbone already has a head {name!r} with other classes, range or shape. Give this task a new name."
        )
    _check_options(task, spec)
    return task


def _head_shape(task: Task) -> str:
    return json.dumps(asdict(replace(task, dropout=None, examples=())))


def _check_options(task: Task, spec: TaskRecipe) -> None:
    metrics = ("accuracy", "f1", "macro_f1") if task.labels else ("pearson", "spearman")
    checks = {
        f"`metric` must be {' or '.join(metrics)}": spec.metric in (None, *metrics),
        "`class_weights` needs classes": not spec.class_weights or task.labels,
        "`tune_threshold` needs exactly two classes": not spec.tune_threshold or task.outputs == 2,
        "a source's `range` needs a task with scores": task.range or not any(s.range for s in spec.sources().values()),
        "a source's `classes` need a task with classes": task.labels
        or not any(source.classes for source in spec.sources().values()),
        "`features` needs `encoding: siamese`": not spec.features or task.siamese,
    }
    if problems := [problem for problem, passed in checks.items() if not passed]:
        raise MinBertError(f"Task {task.name!r}: {'; '.join(problems)}.")
    named = [
        label for source in spec.sources().values() for labels in (source.classes or {}).values() for label in labels
    ]
    for label in [*named, *(spec.class_weights if isinstance(spec.class_weights, dict) else ())]:
        if label not in (task.labels or ()):
            raise MinBertError(f"Task {task.name!r} has no class {label!r}. {suggest(label, task.labels or ())}")


def _parse_labels(raw: RawExamples, task: Task, source: Source) -> tuple[Examples, np.ndarray | None]:
    if not source.classes:
        return raw.for_task(task, source.range), None
    by_name = any(class_name(name) in source.classes for name in raw.class_names or ())
    examples = raw.parsed(class_parser(list(source.classes)), raw.named_cells() if by_name else raw.cells)
    class_sets = np.array([[label in labels for label in task.labels or ()] for labels in source.classes.values()])
    if (class_sets.sum(1) > 1).any():
        return examples, class_sets
    return replace(examples, labels=class_sets.argmax(1)[examples.labels.astype(int)].astype(float)), None


def _course_rows(recipe: Recipe) -> Iterator[Row]:
    """The folder's dev and test rows, also of tasks that this recipe does not train."""
    in_use = {local_file(task.dev, recipe) for task in recipe.tasks.values() if task.dev}
    for pattern in COURSE_HELD_OUT if recipe.data_dir else ():
        for path in sorted(set(recipe.data_dir.glob(pattern)) - in_use):  # type: ignore[union-attr]
            source = Source(file=path)
            with open_source(source, "test", recipe) as table:
                yield from RawExamples.read(table, source.columns, None, None).rows


def _summary(
    recipe: Recipe, task: str, role: str, source: Source | None, examples: Examples, **counts: int
) -> SourceSummary:
    digest = hashlib.sha256(json.dumps(examples.rows).encode() + examples.labels.tobytes()).hexdigest()
    path = source and local_file(source, recipe)
    hub = source.hub if source and not path else None
    if source is None:
        origin = "held out from the training rows"
    else:
        origin = path.name if path else " ".join(filter(None, [hub, source.subset])) or "a dataset in memory"
    credit = source.credit if source else None
    return SourceSummary(
        task=task, role=role, origin=origin, hub=hub, credit=credit, rows=len(examples), digest=digest, **counts
    )
