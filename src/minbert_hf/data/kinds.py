"""How each kind of task turns label cells into targets, and which of a recipe's options suit it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, assert_never

import numpy as np

from minbert_hf.data.entities import read_entities
from minbert_hf.data.examples import Examples, RawExamples
from minbert_hf.data.label_sets import parse_label_sets
from minbert_hf.data.labels import class_key, class_parser, parse_label, score_parser
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.kinds import Classification, Multilabel, Regression, Spans
from minbert_hf.model.spans import Span
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.sections import TaskRecipe

NO_CLASS = -1

Occurrences = tuple[np.ndarray, np.ndarray]  # the row and the class of each


class Targets(ABC):
    """The targets of one task. In every method, `labels` are those of `Examples`."""

    fewest_dev_rows: ClassVar[int] = 1  # that can be scored
    fewest_steps: ClassVar[int] = 200  # a small table gets more epochs, so that it is trained for about this many

    @property
    @abstractmethod
    def classes(self) -> list[str]:
        """The names that a label cell may hold. Each needs a training row."""

    @abstractmethod
    def parse(self, raw: RawExamples, scale: tuple[float, float] | None = None) -> Examples:
        """Check and convert the cells of `raw`. `scale` is the range of its scores, if that is not the task's."""

    @abstractmethod
    def occurrences(self, labels: np.ndarray) -> Occurrences:
        """Which of the `classes` occur in which rows of `labels`."""

    @abstractmethod
    def unsuited_options(self, spec: TaskRecipe) -> list[str]:
        """A phrase for each option of the task's recipe `spec` that cannot apply."""

    @property
    def indicators(self) -> list[str]:
        """The classes for each of which a table may have a 0/1 column."""
        return []

    @property
    def grades_pairs(self) -> bool:
        """Whether a label lies on a scale from unlike to alike."""
        return False

    def closeness(self, labels: np.ndarray) -> np.ndarray:
        """(rows,) what the `labels` of pairs say of their two texts, from 0 to 1. It needs `grades_pairs`."""
        raise NotImplementedError

    def class_numbers(self, labels: np.ndarray) -> np.ndarray:
        """(rows,) the index of the rarest class in each row of `labels`, or `NO_CLASS`."""
        rows, classes = self.occurrences(labels)
        by_rarity = np.lexsort((classes, np.bincount(classes)[classes]))
        with_class, firsts = np.unique(rows[by_rarity], return_index=True)
        numbers = np.full(len(labels), NO_CLASS)
        numbers[with_class] = classes[by_rarity][firsts]
        return numbers

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """(rows,) a number for each of the `labels`, over which held-out rows are spread evenly."""
        return self.class_numbers(labels)


@dataclass(frozen=True)
class ClassificationTargets(Targets):
    """(rows,) class numbers, or NaN. If the classes are `numbered`, their order means something."""

    output: Classification
    numbered: bool

    @property
    def classes(self) -> list[str]:
        return self.output.labels

    def parse(self, raw: RawExamples, scale: tuple[float, float] | None = None) -> Examples:
        _refuse_scale(raw, scale)
        # A dataset's class numbers follow its own order, which may not be the task's.
        own = {class_key(label) for label in self.classes}
        by_name = any(class_key(name) in own for name in raw.class_names or ())
        return raw.parsed(class_parser(self.classes, self.numbered), by_name)

    def occurrences(self, labels: np.ndarray) -> Occurrences:
        rows = np.flatnonzero(np.isfinite(labels))
        return rows, labels[rows].astype(int)

    def closeness(self, labels: np.ndarray) -> np.ndarray:
        return labels

    @property
    def grades_pairs(self) -> bool:
        return len(self.classes) == 2

    def unsuited_options(self, spec: TaskRecipe) -> list[str]:
        problems = []
        if spec.tune_threshold and len(self.classes) != 2:
            problems.append("`tune_threshold` needs exactly two classes")
        if spec.ordinal_smoothing and not self.numbered:
            problems.append("`ordinal_smoothing` needs `labels`, in order")
        if any(source.range for source in spec.sources().values()):
            problems.append("a source's `range` needs a task with scores")
        return problems


@dataclass(frozen=True)
class RegressionTargets(Targets):
    """(rows,) scores within the task's range, or NaN."""

    output: Regression

    fewest_dev_rows = 2

    @property
    def classes(self) -> list[str]:
        return []

    def parse(self, raw: RawExamples, scale: tuple[float, float] | None = None) -> Examples:
        if scale and not scale[0] < scale[1]:
            raise MinBertError(f"The `range` of {raw.table} must be its lowest score, then its highest.")
        own = (self.output.low, self.output.high)
        return raw.parsed(score_parser(scale or own, own))

    def occurrences(self, labels: np.ndarray) -> Occurrences:
        return np.empty(0, int), np.empty(0, int)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def closeness(self, labels: np.ndarray) -> np.ndarray:
        return (labels - self.output.low) / self.output.span

    @property
    def grades_pairs(self) -> bool:
        return True

    def unsuited_options(self, spec: TaskRecipe) -> list[str]:
        return _options_for_classes(spec)


@dataclass(frozen=True)
class MultilabelTargets(Targets):
    """(rows, labels) true where a row has a label."""

    output: Multilabel
    numbered: bool

    fewest_steps = 800

    @property
    def classes(self) -> list[str]:
        return self.output.labels

    @property
    def indicators(self) -> list[str]:
        return self.output.labels

    def parse(self, raw: RawExamples, scale: tuple[float, float] | None = None) -> Examples:
        _refuse_scale(raw, scale)
        return raw.with_labels(parse_label_sets(raw, self.classes, self.numbered))

    def occurrences(self, labels: np.ndarray) -> Occurrences:
        rows, classes = np.nonzero(labels)
        return rows, classes

    def unsuited_options(self, spec: TaskRecipe) -> list[str]:
        return _options_for_classes(spec)


@dataclass(frozen=True)
class SpanTargets(Targets):
    """(rows,) objects, each a list of the row's `Span`s in order."""

    output: Spans

    fewest_steps = 800

    @property
    def classes(self) -> list[str]:
        return self.output.labels

    def parse(self, raw: RawExamples, scale: tuple[float, float] | None = None) -> Examples:
        _refuse_scale(raw, scale)
        entities = read_entities(raw)
        parse = class_parser(self.classes, numbered=False)

        def spans(index: int) -> list[Span]:
            return [Span(start, end, int(parse_label(parse, label))) for start, end, label in entities[index]]

        return raw.with_labels(np.fromiter(raw.map_rows(spans), object))

    def occurrences(self, labels: np.ndarray) -> Occurrences:
        pairs = sorted({(row, span.type) for row, spans in enumerate(labels) for span in spans})
        rows, classes = np.array(pairs, int).reshape(-1, 2).T
        return rows, classes

    def unsuited_options(self, spec: TaskRecipe) -> list[str]:
        return _options_for_classes(spec)


def targets_of(task: Task) -> Targets:
    """The object for the kind of `task`."""
    match task.output:
        case Classification():
            return ClassificationTargets(task.output, task.numbered)
        case Multilabel():
            return MultilabelTargets(task.output, task.numbered)
        case Spans():
            return SpanTargets(task.output)
        case Regression():
            return RegressionTargets(task.output)
        case _:
            assert_never(task.output)


def classes_by_task(tasks: Mapping[str, Task]) -> dict[str, list[str]]:
    """The class names of each of the `tasks` that has any."""
    return {name: classes for name, task in tasks.items() if (classes := targets_of(task).classes)}


def _refuse_scale(raw: RawExamples, scale: tuple[float, float] | None) -> None:
    if scale:
        raise MinBertError(f"The `range` of {raw.table} needs a task with scores.")


def _options_for_classes(spec: TaskRecipe) -> list[str]:
    used = {
        "`class_weights`": spec.class_weights,
        "`logit_adjustment`": spec.logit_adjustment,
        "`tune_threshold`": spec.tune_threshold,
        "`ordinal_smoothing`": spec.ordinal_smoothing,
        "a source's `classes`": any(source.classes for source in spec.sources().values()),
    }
    return [f"{option} needs a task with classes, one for each row" for option, value in used.items() if value]
