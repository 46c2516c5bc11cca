"""What a card says of each kind of task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, assert_never

from minbert_hf.cards import markup
from minbert_hf.model.kinds import Answer, Classification, Multilabel, Regression, Spans
from minbert_hf.model.tasks import Task

LISTED_CLASSES = 30
WIDGET_CLASSES = 5


class CardText(ABC):
    """The words and the code for one task."""

    pipeline: ClassVar[str] = "text-classification"  # the stock one, and the Hub's tag for it
    pipeline_options: ClassVar[str] = ", truncation=True"  # in a call to it
    auto_class: ClassVar[str] = "AutoModelForSequenceClassification"
    answer_code: ClassVar[str]  # Python that reads the answer from the `logits` of a transformers `model`
    graph_code: ClassVar[str]  # the same from one row's `logits` in NumPy, and the config's entry for the {task}
    graph_note: ClassVar[str]  # what an ONNX graph's output means
    to_answers: ClassVar[str] = ""  # the method that turns one row's logits into probabilities
    serving_note: ClassVar[str] = ""  # what someone who serves the stock export must know

    @abstractmethod
    def answer(self) -> str:
        """What the task answers with, in Markdown."""

    @abstractmethod
    def widget_output(self, answer: Answer) -> list[dict[str, Any]] | None:
        """What the Hub's widget shows for an `answer`; None if there is nothing to show."""


def bars(scores: Iterable[tuple[str, float]]) -> list[dict[str, Any]]:
    """Named `scores` as the output of a widget."""
    return [{"label": label, "score": round(score, 4)} for label, score in scores]


@dataclass(frozen=True)
class ClassificationText(CardText):
    """Names the classes."""

    output: Classification

    answer_code = "model.config.id2label[logits.argmax().item()]"
    graph_code = '{task}["labels"][logits.argmax()]'
    graph_note = "a logit for each of the task's `labels` in `config.json`; a softmax gives the probabilities"
    to_answers = ".softmax(0)"

    def answer(self) -> str:
        return f"one of {self.output.size:,} classes: {_listed(self.output.labels)}"

    def widget_output(self, answer: Answer) -> list[dict[str, Any]]:
        return _likeliest(answer)


@dataclass(frozen=True)
class MultilabelText(CardText):
    """Names the labels."""

    output: Multilabel

    pipeline_options = ", truncation=True, top_k=None"
    answer_code = "dict(zip(model.config.id2label.values(), logits[0].sigmoid().tolist()))"
    graph_code = 'dict(zip({task}["labels"], (1 / (1 + np.exp(-logits))).tolist()))'
    graph_note = (
        "a logit for each of the task's `labels` in `config.json`; a label applies if its sigmoid reaches its entry "
        "under `thresholds`, or else 0.5"
    )
    to_answers = ".sigmoid()"
    serving_note = (
        "A text has a label if its probability reaches that label's entry under `thresholds` in `config.json`, or 0.5 "
        "if it has none."
    )

    def answer(self) -> str:
        return f"any of {self.output.size:,} labels: {_listed(self.output.labels)}"

    def widget_output(self, answer: Answer) -> list[dict[str, Any]]:
        return _likeliest(answer)


@dataclass(frozen=True)
class SpanText(CardText):
    """Names the entity types."""

    output: Spans

    pipeline = "token-classification"
    auto_class = "AutoModelForTokenClassification"
    answer_code = "[model.config.id2label[tag] for tag in logits[0].argmax(1).tolist()]"
    graph_code = "logits.argmax(1).tolist()"
    graph_note = (
        "logits for each token; tag 0 is outside, and for the task's label number n, 2n + 1 begins a span and 2n + 2 "
        "continues it"
    )
    serving_note = "The pipeline cuts a long text to the model's length, unless it is given a `stride`."

    @property
    def pipeline_options(self) -> str:  # type: ignore[override]
        return f', aggregation_strategy="{"first" if self.output.whole_words else "simple"}"'

    def answer(self) -> str:
        return f"spans of {len(self.output.labels):,} types: {_listed(self.output.labels)}"

    def widget_output(self, answer: Answer) -> list[dict[str, Any]] | None:
        return bars((f"{span['text']} ({span['label']})", span["score"]) for span in answer["spans"]) or None


@dataclass(frozen=True)
class RegressionText(CardText):
    """Names the range."""

    output: Regression
    task_name: str

    answer_code = "logits.item()"
    graph_code = "logits.item()"
    graph_note = "the score itself"
    serving_note = (
        'text-embeddings-inference puts a sigmoid on a single output. Send it `"raw_scores": true` to get the score '
        "itself."
    )

    def answer(self) -> str:
        return f"a score from {self.output.low:g} to {self.output.high:g}"

    def widget_output(self, answer: Answer) -> list[dict[str, Any]]:
        return bars([(self.task_name, answer["score"])])


def card_text_of(task: Task) -> CardText:
    """The object for the kind of `task`."""
    match task.output:
        case Classification():
            return ClassificationText(task.output)
        case Multilabel():
            return MultilabelText(task.output)
        case Spans():
            return SpanText(task.output)
        case Regression():
            return RegressionText(task.output, task.name)
        case _:
            assert_never(task.output)


def _listed(labels: list[str]) -> str:
    names = [markup.text(label) for label in labels[:LISTED_CLASSES]]
    return ", ".join(names if len(labels) <= LISTED_CLASSES else [*names, "..."])


def _likeliest(answer: Answer) -> list[dict[str, Any]]:
    return bars(sorted(answer["probabilities"].items(), key=lambda item: -item[1])[:WIDGET_CLASSES])
