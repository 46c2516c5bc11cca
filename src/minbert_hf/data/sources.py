"""Read every source that a recipe names, and check its labels against its task."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from minbert_hf.data.describe import describe_task
from minbert_hf.data.examples import Examples, RawExamples
from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.data.kinds import targets_of
from minbert_hf.data.labels import class_name, class_parser
from minbert_hf.data.reading import Reading, read_for_training, read_texts
from minbert_hf.data.rows import Rows
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.tasks import Task
from minbert_hf.recipes import course
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import Source
from minbert_hf.storage.mapped import mapped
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
        return replace(self, examples=self.examples[indices], fingerprints=mapped(self.fingerprints[indices]))

    def classes_with_rows(self) -> set[int]:
        """The numbers of the task's classes that these rows teach."""
        _, numbers = targets_of(self.task).occurrences(self.examples.labels)
        if self.class_sets is not None:
            numbers = np.flatnonzero(self.class_sets[np.unique(numbers)].any(0))
        return set(np.unique(numbers).tolist())


@dataclass(frozen=True)
class ParsedSources:
    """A recipe's rows with checked labels, before any is held out or dropped."""

    tasks: dict[str, Task]
    training: list[TrainingSet]
    dev: dict[str, Examples]  # of the tasks that have a dev source


def read_sources(recipe: Recipe) -> RawSources:
    """The rows of every source of `recipe`. Unreadable files are reported together."""
    sources = {name: course.sources_to_read(recipe, name) for name in recipe.tasks}
    tables: dict[Hashable, Table] = {}  # one that several sources name is read once
    readings: dict[Hashable, dict[tuple[str, str], Reading]] = defaultdict(dict)  # by table, then by task and key
    found: dict[tuple[str, str], RawExamples] = {}
    problems: list[str] = []
    with ExitStack() as stack:
        for name, spec in recipe.tasks.items():
            pair = spec.pair  # if it is not stated, the first source decides
            indicators = spec.labels if spec.kind == "multilabel" else None
            for key, source in sources[name].items():
                role = key.partition(".")[0]
                table = source.rows_key(role)
                task = name if source.labelled and key != "test" else None
                with _noted_in(problems):
                    if table not in tables:
                        tables[table] = stack.enter_context(open_source(source, role, recipe.encoding))
                    reading = Reading.find(tables[table], source.columns, pair, task, indicators or ())
                    readings[table][name, key] = reading
                    pair = len(reading.texts) == 2
        for table, own in readings.items():
            with _noted_in(problems):
                found.update(zip(own, read_for_training(tables[table], list(own.values())), strict=True))
    if problems:
        raise MinBertError(" ".join(dict.fromkeys(problems)))
    return {
        name: {key: _with_class_names(found[name, key], source) for key, source in own.items()}
        for name, own in sources.items()
    }


@contextmanager
def _noted_in(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except HubDatasetError:
        raise  # every other source would wait for the Hub too
    except MinBertError as error:
        problems.append(str(error))


def _with_class_names(raw: RawExamples, source: Source) -> RawExamples:
    return replace(raw, class_names=source.class_names or raw.class_names)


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
                of_table = fingerprints(raw[name][key].all_rows)  # so that tasks with one table share a cache entry
                own = mapped(of_table[examples.rows.positions])
                parsed.training.append(TrainingSet(task, key, source, examples, own, class_sets))
    return parsed


def held_out_rows(recipe: Recipe, raw: RawSources) -> Iterator[Rows]:
    """The rows of every dev and test source in `raw`, with or without a label, and of the `recipe`'s data folder."""
    for sources in raw.values():
        for key in sources.keys() & {"dev", "test"}:
            yield sources[key].all_rows
    for path in course.held_out_files(recipe):
        with open_table(path, encoding=recipe.encoding) as table:
            yield read_texts(table)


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
    return replace(examples, labels=mapped(classes.astype(float))), None
