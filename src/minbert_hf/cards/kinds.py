"""What a card says of each kind of task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, assert_never

from minbert_hf.cards import markup
from minbert_hf.model.kinds import Answer, Classification, Regression
from minbert_hf.model.tasks import Task

LISTED_CLASSES = 30
WIDGET_CLASSES = 5


class CardText(ABC):
    """The words and the code for one task."""

    answer_code: ClassVar[str]  # Python that reads the answer from the `logits` of a transformers `model`
    serving_note: ClassVar[str]  # what someone who serves the stock export must know

    @abstractmethod
    def answer(self) -> str:
        """What the task answers with, in Markdown."""

    @abstractmethod
    def widget_scores(self, answer: Answer) -> list[tuple[str, float]]:
        """The bars that the Hub's widget shows for an `answer`."""


@dataclass(frozen=True)
class ClassificationText(CardText):
    """Names the classes."""

    output: Classification

    answer_code = "model.config.id2label[logits.argmax().item()]"
    serving_note = ""

    def answer(self) -> str:
        names = [markup.text(label) for label in self.output.labels[:LISTED_CLASSES]]
        if self.output.size > LISTED_CLASSES:
            names.append("...")
        return f"one of {self.output.size:,} classes: {', '.join(names)}"

    def widget_scores(self, answer: Answer) -> list[tuple[str, float]]:
        return sorted(answer["probabilities"].items(), key=lambda item: -item[1])[:WIDGET_CLASSES]


@dataclass(frozen=True)
class RegressionText(CardText):
    """Names the range."""

    output: Regression
    task_name: str

    answer_code = "logits.item()"
    serving_note = (
        'text-embeddings-inference puts a sigmoid on a single output. Send it `"raw_scores": true` to get the score '
        "itself."
    )

    def answer(self) -> str:
        return f"a score from {self.output.low:g} to {self.output.high:g}"

    def widget_scores(self, answer: Answer) -> list[tuple[str, float]]:
        return [(self.task_name, answer["score"])]


def card_text_of(task: Task) -> CardText:
    """The object for the kind of `task`."""
    match task.output:
        case Classification():
            return ClassificationText(task.output)
        case Regression():
            return RegressionText(task.output, task.name)
        case _:
            assert_never(task.output)
