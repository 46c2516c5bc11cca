"""How the answers of each kind of task are written: as a table's columns, and in a few words."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any, assert_never

import numpy as np
import pyarrow as pa

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.kinds import Answer, Classification, Multilabel, Regression, Spans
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

    def shifted(self, answer: Answer, characters: int) -> Answer:
        """The `answer` for the same text with so many `characters` of white space before it."""
        return answer

    def number_reader(self) -> Callable[[np.ndarray], np.number]:
        """What gives the one number that a leaderboard takes, from a row's (outputs,) logits."""
        raise MinBertError("A leaderboard takes one class or one score for each row, which this task does not give.")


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

    def number_reader(self) -> Callable[[np.ndarray], np.number]:
        return np.argmax


@dataclass(frozen=True)
class MultilabelFormat(AnswerFormat):
    """The list of labels; then a column for each label's probability, or with `top_k` the likeliest in rank."""

    output: Multilabel

    def keys(self) -> list[str]:
        return ["labels", "probabilities"]

    def columns(self, top_k: int | None) -> dict[str, pa.DataType]:
        columns = {"labels": pa.list_(pa.string())}
        if top_k is None:
            return columns | {f"p({label})": pa.float64() for label in self.output.labels}
        for rank in range(1, min(top_k, self.output.size) + 1):
            columns |= {f"label_{rank}": pa.string(), f"score_{rank}": pa.float64()}
        return columns

    def cells(self, answer: Answer, top_k: int | None) -> list[Any]:
        if top_k is None:
            return [answer["labels"], *answer["probabilities"].values()]
        return [answer["labels"], *chain.from_iterable(answer["probabilities"].items())]

    def in_words(self, answer: Answer) -> str:
        return ", ".join(answer["labels"]) or "no label"


class SpanFormat(AnswerFormat):
    """The list of spans."""

    def keys(self) -> list[str]:
        return ["spans"]

    def columns(self, top_k: int | None) -> dict[str, pa.DataType]:
        offsets = {"start": pa.int64(), "end": pa.int64()}
        span = pa.struct(offsets | {"text": pa.string(), "label": pa.string(), "score": pa.float64()})
        return {"spans": pa.list_(span)}

    def cells(self, answer: Answer, top_k: int | None) -> list[Any]:
        return [answer["spans"]]

    def in_words(self, answer: Answer) -> str:
        return ", ".join(f"{span['text']} ({span['label']})" for span in answer["spans"]) or "no span"

    def shifted(self, answer: Answer, characters: int) -> Answer:
        moved = [{"start": span["start"] + characters, "end": span["end"] + characters} for span in answer["spans"]]
        return {"spans": [span | offsets for span, offsets in zip(answer["spans"], moved, strict=True)]}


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

    def number_reader(self) -> Callable[[np.ndarray], np.number]:
        return lambda logits: logits[0]


def format_of(task: Task) -> AnswerFormat:
    """The object for the kind of `task`."""
    match task.output:
        case Classification():
            return ClassificationFormat(task.output)
        case Multilabel():
            return MultilabelFormat(task.output)
        case Spans():
            return SpanFormat()
        case Regression():
            return RegressionFormat()
        case _:
            assert_never(task.output)
