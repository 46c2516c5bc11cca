"""How each kind of task turns label cells into targets, and which of a recipe's options suit it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, assert_never

import numpy as np

from minbert_hf.data.examples import Examples, RawExamples
from minbert_hf.data.labels import class_key, class_parser, score_parser
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.kinds import Classification, Regression
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.sections import TaskRecipe

NO_CLASS = -1


class Targets(ABC):
    """The targets of one task."""

    fewest_dev_rows: ClassVar[int]  # that can be scored

    @property
    @abstractmethod
    def classes(self) -> list[str]:
        """The names that a label cell may hold. Each needs a training row."""

    @abstractmethod
    def parse(self, raw: RawExamples, scale: tuple[float, float] | None = None) -> Examples:
        """Check and convert the cells of `raw`. `scale` is the range of its scores, if that is not the task's."""

    @abstractmethod
    def class_numbers(self, labels: np.ndarray) -> np.ndarray:
        """(rows,) the index of each of the `labels` in `classes`, or `NO_CLASS`."""

    @abstractmethod
    def closeness(self, labels: np.ndarray) -> np.ndarray:
        """(rows,) what the `labels` of pairs say of their two texts, from 0 to 1. It needs `grades_pairs`."""

    @property
    @abstractmethod
    def grades_pairs(self) -> bool:
        """Whether a label lies on a scale from unlike to alike."""

    @abstractmethod
    def unsuited_options(self, spec: TaskRecipe) -> list[str]:
        """A phrase for each option of the task's recipe `spec` that cannot apply."""


@dataclass(frozen=True)
class ClassificationTargets(Targets):
    """Class numbers. If the classes are `numbered`, their order means something."""

    output: Classification
    numbered: bool

    fewest_dev_rows = 1

    @property
    def classes(self) -> list[str]:
        return self.output.labels

    def parse(self, raw: RawExamples, scale: tuple[float, float] | None = None) -> Examples:
        if scale:
            raise MinBertError(f"The `range` of {raw.table} needs a task with scores.")
        # A dataset's class numbers follow its own order, which may not be the task's.
        own = {class_key(label) for label in self.classes}
        by_name = any(class_key(name) in own for name in raw.class_names or ())
        return raw.parsed(class_parser(self.classes, self.numbered), by_name)

    def class_numbers(self, labels: np.ndarray) -> np.ndarray:
        return np.nan_to_num(labels, nan=NO_CLASS).astype(int)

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
    """Scores within the task's range."""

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

    def class_numbers(self, labels: np.ndarray) -> np.ndarray:
        return np.full(len(labels), NO_CLASS)

    def closeness(self, labels: np.ndarray) -> np.ndarray:
        return (labels - self.output.low) / self.output.span

    @property
    def grades_pairs(self) -> bool:
        return True

    def unsuited_options(self, spec: TaskRecipe) -> list[str]:
        used = {
            "`class_weights`": spec.class_weights,
            "`tune_threshold`": spec.tune_threshold,
            "`ordinal_smoothing`": spec.ordinal_smoothing,
            "a source's `classes`": any(source.classes for source in spec.sources().values()),
        }
        return [f"{option} needs a task with classes" for option, value in used.items() if value]


def targets_of(task: Task) -> Targets:
    """The object for the kind of `task`."""
    match task.output:
        case Classification():
            return ClassificationTargets(task.output, task.numbered)
        case Regression():
            return RegressionTargets(task.output)
        case _:
            assert_never(task.output)


def classes_by_task(tasks: Mapping[str, Task]) -> dict[str, list[str]]:
    """The class names of each of the `tasks` that has any."""
    return {name: classes for name, task in tasks.items() if (classes := targets_of(task).classes)}
