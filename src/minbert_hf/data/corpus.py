"""Read and check everything that a recipe names: its tasks, their training rows and their dev rows."""

import logging
from collections.abc import Iterator, Mapping, Sequence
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
from minbert_hf.data.splits import Pool, hold_out
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.tasks import Task
from minbert_hf.model.tokenization import Row
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import Columns, Source

logger = logging.getLogger(__name__)

COURSE_HELD_OUT = ("*-test-student.csv", "*-dev.csv")

RawSources = dict[str, dict[str, RawExamples]]  # by task, then by `train`, `extra.NAME`, `dev` or `test`


class SourceSummary(BaseModel):
    """What a run records of a source. It holds no row. `origin` may name a local file, so cards do not show it."""

    task: str
    role: str
    origin: str
    hub: str | None = None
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
    fingerprints: np.ndarray  # (rows,)

    @property
    def name(self) -> str:
        return f"{self.task.name}.{self.key}"

    def __getitem__(self, indices: np.ndarray) -> "TrainingSet":
        return replace(self, examples=self.examples[indices], fingerprints=self.fingerprints[indices])

    def classes_with_rows(self) -> np.ndarray:
        """The numbers of the task's classes that these rows teach."""
        labels = np.unique(self.examples.labels[np.isfinite(self.examples.labels)]).astype(int)
        return labels if self.class_sets is None else np.flatnonzero(self.class_sets[labels].any(0))


@dataclass(frozen=True)
class Corpus:
    tasks: dict[str, Task]
    training: list[TrainingSet]
    dev: dict[str, Examples]
    guard: LeakGuard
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


def without_placeholders(recipe: Recipe, raw: RawSources, known: Mapping[str, Task]) -> RawSources:
    """The same rows, with cells such as `#N/A` taken as no label. `known` are the backbone's tasks."""
    cleaned: RawSources = {name: {} for name in raw}
    for name, spec in recipe.tasks.items():
        classes = spec.labels or (known[name].labels if name in known else None)
        for key, rows in raw[name].items():
            cleaned[name][key] = rows.without_placeholders(list(spec.sources()[key].classes or ()) or classes)
    return cleaned


def build_corpus(recipe: Recipe, raw: RawSources, known: Mapping[str, Task], trained: Sequence[Row] = ()) -> Corpus:
    """Split and guard the rows.

    Args:
        recipe: Names the tasks.
        raw: The rows of their sources.
        known: The tasks that already have heads.
        trained: Rows that this run has been trained on under an earlier split. None of them becomes a dev row.
    """
    tasks, training, dev = parse_sources(recipe, raw, known)
    guard = LeakGuard(held_out_rows(recipe, raw))
    main = {part.task.name: part for part in training if part.key == "train"}
    pools = [
        Pool(tasks[name], main[name].examples, main[name].fingerprints, None if spec.dev else spec.dev_fraction)
        for name, spec in recipe.tasks.items()
    ]
    held = hold_out(pools, guard.held_out, fingerprints(trained), recipe.seed)
    for name, indices in held.items():
        dev[name] = main[name].examples[indices]
        guard.add(dev[name].rows)

    summaries = {}
    for name, spec in recipe.tasks.items():
        _check_dev(tasks[name], dev[name])
        unlabelled = len(raw[name]["dev"].unlabelled) if spec.dev else 0
        summaries[f"{name}.dev"] = _summary(recipe, name, "dev", spec.dev, dev[name], unlabelled=unlabelled)
    safe_sets = []
    for part in training:
        read, safe = raw[part.task.name][part.key], part[guard.safe(part.fingerprints)]
        own_dev = len(held.get(part.task.name, ())) if part.key == "train" else 0
        leaked = len(part.examples) - own_dev - len(safe.examples)
        if not len(safe.examples):
            reason = f": all {leaked:,} also occur in a dev or test split" if leaked else ""
            raise MinBertError(f"{read.table} has no rows to train on{reason}.")
        logger.info(
            f"{part.name}: {len(safe.examples):,} rows; dropped {leaked:,} that also occur in a dev or test split."
        )
        counts = {"leaked": leaked, "unlabelled": len(read.unlabelled)}
        summaries[part.name] = _summary(recipe, part.task.name, "train", part.source, safe.examples, **counts)
        safe_sets.append(safe)
    for name, task in tasks.items():
        is_taught = recipe.distillation is not None and name in (recipe.distillation.tasks or tasks)
        if name not in known and not is_taught:
            _check_classes(task, [part for part in safe_sets if part.task is task])
    return Corpus(tasks, safe_sets, {name: dev[name] for name in tasks}, guard, summaries)


def parse_sources(
    recipe: Recipe, raw: RawSources, known: Mapping[str, Task]
) -> tuple[dict[str, Task], list[TrainingSet], dict[str, Examples]]:
    """The tasks, their whole training sets, and the rows of those that have a dev source."""
    tasks, training, dev = {}, [], {}
    for name, spec in recipe.tasks.items():
        tasks[name] = describe_task(name, recipe, raw[name], known.get(name))
        for key, source in spec.sources().items():
            if key == "test":
                continue
            examples, class_sets = _parse_labels(raw[name][key], tasks[name], source)
            if class_sets is not None and key in ("train", "dev"):
                raise MinBertError(f"Task {name!r}: a label may stand for several classes only under `extra`.")
            if key == "dev":
                dev[name] = examples
            else:
                training.append(
                    TrainingSet(tasks[name], key, source, examples, class_sets, fingerprints(examples.rows))
                )
    return tasks, training, dev


def held_out_rows(recipe: Recipe, raw: RawSources) -> Iterator[Row]:
    """The rows of every dev and test source, with or without a label."""
    splits = [sources[key] for sources in raw.values() for key in ("dev", "test") if key in sources]
    return chain(*(split.rows + split.unlabelled for split in splits), _course_rows(recipe))


def _check_dev(task: Task, dev: Examples) -> None:
    labelled = np.isfinite(dev.labels).sum()
    if labelled < (1 if task.labels else 2):
        raise MinBertError(f"Task {task.name!r} has too few labelled dev rows to be scored ({labelled}).")


def _check_classes(task: Task, parts: Sequence[TrainingSet]) -> None:
    """A new head that no teacher teaches could never give a class that has no training row."""
    if not task.labels or not all(part.source.labelled for part in parts):  # the lack of a teacher is reported later
        return
    taught = {number for part in parts for number in part.classes_with_rows().tolist()}
    if absent := [label for number, label in enumerate(task.labels) if number not in taught]:
        raise MinBertError(
            f"Task {task.name!r} has no training row of the class {', '.join(map(repr, absent[:10]))}, apart from any "
            "that also occur in a dev or test split. Add rows of it, or list only the other classes under `labels`."
        )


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
    digest = examples.digest()
    path = source and local_file(source, recipe)
    hub = source.hub if source and not path else None
    if source is None:
        origin = "held out from the training rows"
    else:
        origin = path.name if path else " ".join(filter(None, [hub, source.subset])) or "a dataset in memory"
    return SourceSummary(task=task, role=role, origin=origin, hub=hub, rows=len(examples), digest=digest, **counts)
