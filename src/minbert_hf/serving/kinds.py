"""How the answers of each kind of task are written: as a table's columns, and in a few words."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import chain
from typing import Any, assert_never

import numpy as np
import pyarrow as pa

from minbert_hf.model.kinds import Answer, Classification, Regression
from minbert_hf.model.tasks import Task


class AnswerFormat(ABC):
    """The written forms of one task's answers. An answer with a `problem` never gets here."""

    @abstractmethod
    def keys(self) -> list[str]:
        """Those of an answer, which are its columns in JSON Lines."""

    @abstractmethod
    def columns(self, top_k: int | None) -> dict[str, pa.DataType]:
        """The columns in a flat table, with their types, for answers that were asked for with `top_k`."""

    @abstractmethod
    def cells(self, answer: Answer, top_k: int | None) -> list[Any]:
        """The values of an `answer` for those columns."""

    @abstractmethod
    def in_words(self, answer: Answer) -> str:
        """A short form of an `answer`, for a terminal."""

    @abstractmethod
    def as_number(self, logits: np.ndarray) -> np.number:
        """The one number that a leaderboard takes for a row's (outputs,) `logits`."""


@dataclass(frozen=True)
class ClassificationFormat(AnswerFormat):
    """A label and its probability; then a column for each class, or with `top_k` the next labels in rank."""

    output: Classification

    def keys(self) -> list[str]:
        return ["label", "score", "probabilities"]

    def columns(self, top_k: int | None) -> dict[str, pa.DataType]:
        columns = {"label": pa.string(), "score": pa.float64()}
        if top_k is None:
            return columns | {f"p({label})": pa.float64() for label in self.output.labels}
        for rank in range(2, min(top_k, self.output.size) + 1):
            columns |= {f"label_{rank}": pa.string(), f"score_{rank}": pa.float64()}
        return columns

    def cells(self, answer: Answer, top_k: int | None) -> list[Any]:
        if top_k is None:
            return [answer["label"], answer["score"], *answer["probabilities"].values()]
        return list(chain.from_iterable(answer["probabilities"].items()))

    def in_words(self, answer: Answer) -> str:
        return f"{answer['label']} ({answer['score']:.0%})"

    def as_number(self, logits: np.ndarray) -> np.number:
        return logits.argmax()


class RegressionFormat(AnswerFormat):
    """A score."""

    def keys(self) -> list[str]:
        return ["score"]

    def columns(self, top_k: int | None) -> dict[str, pa.DataType]:
        return {"score": pa.float64()}

    def cells(self, answer: Answer, top_k: int | None) -> list[Any]:
        return [answer["score"]]

    def in_words(self, answer: Answer) -> str:
        return f"{answer['score']:.1f}"

    def as_number(self, logits: np.ndarray) -> np.number:
        return logits[0]


def format_of(task: Task) -> AnswerFormat:
    """The object for the kind of `task`."""
    match task.output:
        case Classification():
            return ClassificationFormat(task.output)
        case Regression():
            return RegressionFormat()
        case _:
            assert_never(task.output)
