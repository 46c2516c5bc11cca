"""Read and check everything that a recipe names: its tasks, their training rows and their dev rows."""

import hashlib
import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from pydantic import BaseModel

from minbert_hf.data.describe import describe_task
from minbert_hf.data.examples import Examples, RawExamples
from minbert_hf.data.files import open_table
from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.data.labels import class_name, class_parser
from minbert_hf.data.leaks import LeakGuard
from minbert_hf.data.sources import local_file, open_source
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.tasks import Task
from minbert_hf.model.tokenization import Row
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import Columns, Source, TaskRecipe

logger = logging.getLogger(__name__)

COURSE_HELD_OUT = ("*-test-student.csv", "*-dev.csv")

RawSources = dict[str, dict[str, RawExamples]]  # by task, then by `train`, `extra.NAME`, `dev` or `test`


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
    task: Task
    key: str  # `train` or `extra.NAME`
    source: Source
    examples: Examples
    class_sets: np.ndarray | None  # (the source's classes, the task's) where one label stands for several classes

    @property
    def name(self) -> str:
        return f"{self.task.name}.{self.key}"


@dataclass(frozen=True)
class Corpus:
    tasks: dict[str, Task]
    training: list[TrainingSet]
    dev: dict[str, Examples]
    guard: LeakGuard
    fingerprints: list[np.ndarray]  # of each training set's rows
    summaries: dict[str, SourceSummary]


def read_sources(recipe: Recipe) -> RawSources:
    """The rows of every source. Unreadable files are reported together."""
    if recipe.data_dir and not recipe.data_dir.is_dir():
        raise MinBertError(f"--data-dir {recipe.data_dir} is not a folder.")
    raw: RawSources = {name: {} for name in recipe.tasks}
    problems = []
    for name, task in recipe.tasks.items():
        pair = task.pair
        for key, source in task.sources().items():
            if key == "test" and source.course_file and recipe.data_dir:
                continue  # `_course_rows` reads those that the folder has
            try:
                with open_source(source, key.partition(".")[0], recipe) as table:
                    labelled = source.labelled and key != "test"
                    raw[name][key] = RawExamples.read(table, source.columns, pair, name if labelled else None)
                pair = raw[name][key].pair
            except MinBertError as error:
                if source.hub and not local_file(source, recipe):
                    raise  # every other source would wait for the Hub too
                problems.append(str(error))
    if problems:
        raise MinBertError(" ".join(dict.fromkeys(problems)))
    return raw


def build_corpus(recipe: Recipe, raw: RawSources, known: Mapping[str, Task]) -> Corpus:
    """`known` are the tasks that the backbone already has heads for."""
    tasks, training, dev, summaries = {}, [], {}, {}
    for name, spec in recipe.tasks.items():
        tasks[name] = describe_task(name, recipe, raw[name], known.get(name))
        parts, dev[name] = _training_and_dev(tasks[name], spec, raw[name], recipe.seed)
        training += parts
        unlabelled = len(raw[name]["dev"].unlabelled) if spec.dev else 0
        summaries[f"{name}.dev"] = _summary(recipe, name, "dev", spec.dev, dev[name], unlabelled=unlabelled)

    splits = [sources[key] for sources in raw.values() for key in ("dev", "test") if key in sources]
    held_out = [*(part.rows for part in dev.values()), *(split.rows + split.unlabelled for split in splits)]
    guard = LeakGuard(chain(*held_out, _course_rows(recipe)))
    prints = [fingerprints(part.examples.rows) for part in training]
    for place, part in enumerate(training):
        kept = guard.safe(prints[place])
        read, safe = raw[part.task.name][part.key], part.examples[kept]
        leaked = len(part.examples) - len(safe)
        if not len(safe):
            reason = f": all {leaked:,} also occur in a dev or test split" if leaked else ""
            raise MinBertError(f"{read.table} has no rows to train on{reason}.")
        logger.info(f"{part.name}: {len(safe):,} rows; dropped {leaked:,} that also occur in a dev or test split.")
        training[place], prints[place] = replace(part, examples=safe), prints[place][kept]
        counts = {"leaked": leaked, "unlabelled": len(read.unlabelled)}
        summaries[part.name] = _summary(recipe, part.task.name, "train", part.source, safe, **counts)
    return Corpus(tasks, training, dev, guard, prints, summaries)


def _training_and_dev(
    task: Task, spec: TaskRecipe, raw: Mapping[str, RawExamples], seed: int
) -> tuple[list[TrainingSet], Examples]:
    parts = {
        key: TrainingSet(task, key, source, *_parse_labels(raw[key], task, source))
        for key, source in spec.sources().items()
        if key != "test"
    }
    if any(part.class_sets is not None for key, part in parts.items() if key in ("train", "dev")):
        raise MinBertError(f"Task {task.name!r}: a label may stand for several classes only under `extra`.")
    if spec.dev:
        dev = parts.pop("dev").examples
    else:
        kept, dev = hold_out(parts["train"].examples, task, spec.dev_fraction, seed)
        parts["train"] = replace(parts["train"], examples=kept)
    labelled = np.isfinite(dev.labels).sum()
    if labelled < (1 if task.labels else 2):
        raise MinBertError(f"Task {task.name!r} has too few labelled dev rows to be scored ({labelled}).")
    return list(parts.values()), dev


def hold_out(examples: Examples, task: Task, fraction: float, seed: int) -> tuple[Examples, Examples]:
    """Training and dev rows. Taking evenly from the rows in label order stratifies classes and scores alike."""
    order = np.lexsort((np.random.default_rng(seed).random(len(examples)), examples.labels))
    if task.labels:  # each class keeps a row to train on
        order = order[1:][np.diff(examples.labels[order]) == 0]
    count = min(len(order), max(2, round(fraction * len(examples))))
    dev = np.sort(order[((np.arange(count) + 0.5) * len(order) / max(count, 1)).astype(int)])
    return examples[np.setdiff1d(np.arange(len(examples)), dev)], examples[dev]


def _parse_labels(raw: RawExamples, task: Task, source: Source) -> tuple[Examples, np.ndarray | None]:
    if not source.classes:
        return raw.for_task(task, source.range), None
    by_name = any(class_name(name) in source.classes for name in raw.class_names or ())
    examples = raw.parsed(class_parser(list(source.classes), False), raw.named_cells() if by_name else raw.cells)
    class_sets = np.array([[label in labels for label in task.labels or ()] for labels in source.classes.values()])
    if (class_sets.sum(1) > 1).any():
        return examples, class_sets
    return replace(examples, labels=class_sets.argmax(1)[examples.labels.astype(int)].astype(float)), None


def _course_rows(recipe: Recipe) -> Iterator[Row]:
    """The folder's dev and test rows, also of tasks that this recipe does not train."""
    in_use = {local_file(task.dev, recipe) for task in recipe.tasks.values() if task.dev}
    paths = (
        {path for pattern in COURSE_HELD_OUT for path in recipe.data_dir.glob(pattern)} if recipe.data_dir else set()
    )
    for path in sorted(paths - in_use):
        with open_table(path, encoding=recipe.encoding) as table:
            yield from RawExamples.read(table, Columns(), None, None).rows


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
