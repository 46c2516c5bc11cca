"""Read every source that a recipe names, and check its labels against its task."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from minbert_hf.data.describe import describe_task
from minbert_hf.data.examples import Examples, RawExamples
from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.data.kinds import targets_of
from minbert_hf.data.labels import class_name, class_parser
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.tasks import Task
from minbert_hf.model.texts import Row
from minbert_hf.recipes import course
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import Columns, Source
from minbert_hf.tables.files import open_table
from minbert_hf.tables.hub_datasets import HubDatasetError
from minbert_hf.tables.sources import open_source
from minbert_hf.tables.table import Table

RawSources = dict[str, dict[str, RawExamples]]  # by task, then by `train`, `extra.NAME`, `dev` or `test`


@dataclass(frozen=True)
class TrainingSet:
    """The rows of one training source. An array of indices picks some."""

    task: Task
    key: str  # `train` or `extra.NAME`
    source: Source
    examples: Examples
    fingerprints: np.ndarray  # (rows,)
    class_sets: np.ndarray | None  # (the source's labels, the task's classes) if a label stands for several classes

    @property
    def name(self) -> str:
        """Such as `sentiment.train`."""
        return f"{self.task.name}.{self.key}"

    def __getitem__(self, indices: np.ndarray) -> TrainingSet:
        return replace(self, examples=self.examples[indices], fingerprints=self.fingerprints[indices])

    def classes_with_rows(self) -> set[int]:
        """The numbers of the task's classes that these rows teach."""
        _, numbers = targets_of(self.task).occurrences(self.examples.labels)
        if self.class_sets is not None:
            numbers = np.flatnonzero(self.class_sets[np.unique(numbers)].any(0))
        return set(numbers.tolist())


@dataclass(frozen=True)
class ParsedSources:
    """A recipe's rows with checked labels, before any is held out or dropped."""

    tasks: dict[str, Task]
    training: list[TrainingSet]
    dev: dict[str, Examples]  # of the tasks that have a dev source


def read_sources(recipe: Recipe) -> RawSources:
    """The rows of every source of `recipe`. Unreadable files are reported together."""
    sources = {name: course.sources_to_read(recipe, name) for name in recipe.tasks}
    tables = _Tables([(source, _role(key)) for own in sources.values() for key, source in own.items()], recipe.encoding)
    raw: RawSources = {name: {} for name in recipe.tasks}
    problems = []
    for name, spec in recipe.tasks.items():
        pair = spec.pair  # if it is not stated, the first source decides
        indicators = spec.labels if spec.kind == "multilabel" else None
        for key, source in sources[name].items():
            wanted_labels = name if source.labelled and key != "test" else None
            try:
                with tables.open(source, _role(key)) as table:
                    rows = RawExamples.read(table, source.columns, pair, wanted_labels, indicators or ())
                raw[name][key] = replace(rows, class_names=source.class_names or rows.class_names)
                pair = rows.pair
            except HubDatasetError:
                raise  # every other source would wait for the Hub too
            except MinBertError as error:
                problems.append(str(error))
    if problems:
        raise MinBertError(" ".join(dict.fromkeys(problems)))
    return raw


def _role(key: str) -> str:
    return key.partition(".")[0]


class _Tables:
    """Opens the `sources`, each with its role. A table that several of them name is read once, and kept."""

    def __init__(self, sources: list[tuple[Source, str]], encoding: str) -> None:
        self.readers = Counter(source.rows_key(role) for source, role in sources)
        self.encoding = encoding
        self.kept: dict[Hashable, Table] = {}

    @contextmanager
    def open(self, source: Source, role: str) -> Iterator[Table]:
        key = source.rows_key(role)
        if self.readers[key] == 1:
            with open_source(source, role, self.encoding) as table:
                yield table
            return
        if key not in self.kept:
            with open_source(source, role, self.encoding) as table:
                self.kept[key] = replace(table, records=list(table.records()).copy)
        yield self.kept[key]


def without_placeholders(recipe: Recipe, raw: RawSources, known: Mapping[str, Task]) -> RawSources:
    """The `raw` rows of `recipe`, with cells such as `#N/A` taken as no label. `known` are the backbone's tasks."""
    cleaned: RawSources = {name: {} for name in raw}
    for name, spec in recipe.tasks.items():
        inherited = targets_of(known[name]).classes if name in known else []
        for key, rows in raw[name].items():
            own = list(spec.sources()[key].classes or ())
            cleaned[name][key] = rows.without_placeholders(own or spec.labels or inherited)
    return cleaned


def parse_sources(recipe: Recipe, raw: RawSources, known: Mapping[str, Task]) -> ParsedSources:
    """Describe the tasks of `recipe`, and convert the labels in `raw`. `known` are the tasks that have heads."""
    parsed = ParsedSources(tasks={}, training=[], dev={})
    for name, spec in recipe.tasks.items():
        task = describe_task(name, recipe, raw[name], known.get(name))
        parsed.tasks[name] = task
        for key, source in spec.sources().items():
            if key == "test":
                continue
            examples, class_sets = _parse_labels(raw[name][key], task, source)
            if class_sets is not None and key in ("train", "dev"):
                raise MinBertError(f"Task {name!r}: a label may stand for several classes only under `extra`.")
            if key == "dev":
                parsed.dev[name] = examples
            else:
                parsed.training.append(
                    TrainingSet(task, key, source, examples, fingerprints(examples.rows), class_sets)
                )
    return parsed


def held_out_rows(recipe: Recipe, raw: RawSources) -> Iterator[Row]:
    """The rows of every dev and test source in `raw`, with or without a label, and of the `recipe`'s data folder."""
    for sources in raw.values():
        for key in sources.keys() & {"dev", "test"}:
            yield from sources[key].rows
            yield from sources[key].unlabelled
    for path in course.held_out_files(recipe):
        with open_table(path, encoding=recipe.encoding) as table:
            yield from RawExamples.read(table, Columns(), pair=None, task=None).rows


def _parse_labels(raw: RawExamples, task: Task, source: Source) -> tuple[Examples, np.ndarray | None]:
    """The examples, and their `class_sets` if they need any."""
    targets = targets_of(task)
    if not source.classes:
        return targets.parse(raw, source.range), None
    by_name = any(class_name(name) in source.classes for name in raw.class_names or ())
    examples = raw.parsed(class_parser(list(source.classes), numbered=False), by_name)
    class_sets = np.array([[name in names for name in targets.classes] for names in source.classes.values()])
    if (class_sets.sum(1) > 1).any():
        return examples, class_sets
    classes = class_sets.argmax(1)[examples.labels.astype(int)]
    return replace(examples, labels=classes.astype(float)), None
