"""What a task is: its inputs, its kind of answer and the shape of its head."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal, Self, assert_never, get_args

from .errors import MinBertError, suggest
from .kinds import AnyOutput, Classification, KindName, Multilabel, Regression, Spans
from .pooling import Pooling

Encoding = Literal["joint", "siamese"]
HeadShape = Literal["dense", "linear", "normalized", "mlp", "cosine"]
LongTexts = Literal["cut", "windows"]
Feature = Literal["first", "second", "difference", "product", "cosine"]

STAND_IN_TEXTS = ("The parcel came today.", "My order has arrived.")


@dataclass(frozen=True)
class Task:
    """One head of a model. A recipe's task has the same fields.

    Attributes:
        name: Any text.
        labels: The classes, the labels of a multi-label task, or the entity types of a span task.
        range: The lowest and the highest score of a regression.
        numbered: Whether the order of `labels` means something, so that a file may give class numbers.
        pair: Whether an input is two texts.
        encoding: Whether the two texts are read together (`joint`), or each alone (`siamese`).
        pooling: Which vector of a text the head reads. A span task reads all `tokens`.
        head: The layers between that vector and the outputs.
        features: What a siamese head reads of the two vectors.
        dropout: The rate before the head's last layer. None follows the encoder's.
        examples: Inputs to show on the card and the demo page.
        kind: `classification`, `multilabel`, `regression` or `spans`. If it is left out, `labels` or `range` decides.
        thresholds: In a multi-label task, the probability from which each label is given; 0.5 if it has none.
        whole_words: In a span task, whether entities never begin or end within a word.
        long_texts: Whether a text beyond the model's length is `cut`, or gets the mean logits of its `windows`.
    """

    name: str
    labels: list[str] | None = None
    range: tuple[float, float] | None = None
    numbered: bool = True
    pair: bool = False
    encoding: Encoding = "joint"
    pooling: Pooling = "cls"
    head: HeadShape = "dense"
    features: Sequence[Feature] = ("first", "second", "difference", "product")
    dropout: float | None = None
    examples: Sequence[str | tuple[str, str]] = ()
    kind: KindName | None = None
    thresholds: dict[str, float] | None = None
    whole_words: bool | None = None
    long_texts: LongTexts = "cut"

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """The task that the `values` of a config's entry describe."""
        names = [field.name for field in fields(cls)]
        if unknown := sorted(values.keys() - set(names)):
            raise MinBertError(
                f"Task {values.get('name')!r} has the unknown field {unknown[0]!r}. {suggest(unknown[0], names)} "
                "If a later release wrote this model, upgrade minbert-hf."
            )
        return cls(**values)

    def __post_init__(self) -> None:
        if self.kind is None:
            object.__setattr__(self, "kind", "classification" if self.range is None else "regression")
        if self.kind == "spans":  # it has other defaults: those of a stock token classifier
            object.__setattr__(self, "pooling", "tokens" if self.pooling == "cls" else self.pooling)
            object.__setattr__(self, "head", "linear" if self.head == "dense" else self.head)
        try:
            self._check()
        except ValueError as error:
            raise MinBertError(f"Task {self.name!r}: {error}") from None

    @cached_property
    def output(self) -> AnyOutput:
        """The object for this task's kind. Code that depends on the kind asks this, and not `labels` or `range`."""
        assert self.kind is not None
        match self.kind:
            case "classification":
                return Classification(self._labels())
            case "multilabel":
                return Multilabel(self._labels(), self.thresholds or {})
            case "spans":
                return Spans(self._labels(), self.whole_words is not False)
            case "regression":
                if self.range is None or self.labels is not None:
                    raise ValueError("a regression needs a `range`, and has no `labels`.")
                return Regression(*self.range)
            case _:
                assert_never(self.kind)

    @property
    def siamese(self) -> bool:
        """Whether the encoder reads each text of a pair alone."""
        return self.encoding == "siamese"

    @property
    def reads_tokens(self) -> bool:
        """Whether the head answers for each token, and not once for the input."""
        return self.pooling == "tokens"

    @property
    def reads_whole(self) -> bool:
        """Whether a long text is read in windows, and not cut. A span task always does that."""
        return self.reads_tokens or self.long_texts == "windows"

    @property
    def takes(self) -> str:
        """The task's input, in words."""
        return "a pair of texts" if self.pair else "one text"

    def as_batch(self, inputs: Any) -> Any:
        """Wrap a single input in a list. Two texts in a list are one input only if the task takes pairs."""
        if isinstance(inputs, str | dict):
            return [inputs]
        may_be_pair = isinstance(inputs, tuple) or (isinstance(inputs, list) and self.pair)
        if may_be_pair and len(inputs) == 2 and all(isinstance(text, str) for text in inputs):
            return [inputs]
        return inputs

    def shown_examples(self) -> list[Any]:
        """The task's `examples`, or else a stand-in. Never a training row, which may be private."""
        if self.examples:
            return list(self.examples)
        return [list(STAND_IN_TEXTS)] if self.pair else [STAND_IN_TEXTS[0]]

    def _labels(self) -> list[str]:
        if self.labels is None or self.range is not None:
            raise ValueError("give either `labels` or a score `range`.")
        return list(self.labels)

    def _check(self) -> None:
        choices = {
            "kind": KindName,
            "encoding": Encoding,
            "pooling": Pooling,
            "head": HeadShape,
            "long_texts": LongTexts,
        }
        for field, valid in choices.items():
            value = getattr(self, field)
            if value not in get_args(valid):
                raise ValueError(f"unknown {field} {value!r}. {suggest(value, get_args(valid))}")
        follows_cosine = self.output.follows_cosine
        if self.thresholds is not None and self.kind != "multilabel":
            raise ValueError("`thresholds` needs `kind: multilabel`.")
        if self.kind != "spans" and (self.reads_tokens or self.whole_words is not None):
            raise ValueError("`whole_words` and `pooling: tokens` need `kind: spans`.")
        if self.kind == "spans" and (self.pair or not self.reads_tokens):
            raise ValueError("a span task reads the tokens of one text, so it has no pairs and no `pooling`.")
        if not self.features or not set(self.features) <= set(get_args(Feature)):
            raise ValueError(f"`features` takes some of: {', '.join(get_args(Feature))}.")
        if self.dropout is not None and not 0 <= self.dropout < 1:
            raise ValueError("`dropout` must be at least 0 and below 1.")
        if any(isinstance(example, str) == self.pair for example in self.examples):
            raise ValueError(f"each of `examples` must be {self.takes}.")
        if self.reads_whole and self.pair:
            raise ValueError("`long_texts: windows` needs a task on one text.")
        if self.siamese and not self.pair:
            raise ValueError("`encoding: siamese` needs `pair: true`.")
        if self.head == "cosine" and not self.siamese:
            raise ValueError("`head: cosine` needs `encoding: siamese`.")
        if self.head == "cosine" and not follows_cosine:
            raise ValueError("`head: cosine` gives a score or one of two classes.")
