"""What a task is: its inputs, its answers and the shape of its head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, get_args

from .errors import MinBertError, suggest

Encoding = Literal["joint", "siamese"]
Pooling = Literal["cls", "mean", "pooler"]
HeadKind = Literal["dense", "linear", "mlp", "cosine"]
Feature = Literal["first", "second", "difference", "product", "cosine"]

MAX_CLASSES = 10_000


@dataclass(frozen=True)
class Task:
    """Classification if `labels` names the classes, regression if `range` bounds the scores."""

    name: str
    labels: list[str] | None = None
    range: tuple[float, float] | None = None
    numbered: bool = True  # whether the order of `labels` means something, so that a file may give class numbers
    pair: bool = False
    encoding: Encoding = "joint"
    pooling: Pooling = "cls"
    head: HeadKind = "dense"
    features: Sequence[Feature] = ("first", "second", "difference", "product")  # what a siamese head reads
    dropout: float | None = None  # None follows the encoder's
    examples: Sequence[Any] = ()  # inputs to show on the card and the demo page

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """The task that an entry of a config describes."""
        names = [field.name for field in fields(cls)]
        if unknown := sorted(values.keys() - set(names)):
            raise MinBertError(
                f"Task {values.get('name')!r} has the unknown field {unknown[0]!r}. {suggest(unknown[0], names)} "
                "If a later release wrote this model, upgrade minbert-hf."
            )
        return cls(**values)

    def __post_init__(self) -> None:
        for field, choices in {"encoding": Encoding, "pooling": Pooling, "head": HeadKind}.items():
            value = getattr(self, field)
            self._require(value in get_args(choices), f"unknown {field} {value!r}. {suggest(value, get_args(choices))}")
        self._require((self.labels is None) != (self.range is None), "give either `labels` or a score `range`.")
        if self.labels is not None:
            distinct = {label.strip().casefold() for label in self.labels}
            self._require(2 <= len(self.labels) <= MAX_CLASSES, f"`labels` needs 2 to {MAX_CLASSES:,} classes.")
            self._require(len(distinct) == len(self.labels), "`labels` names a class twice.")
        if self.range is not None:
            self._require(-math.inf < self.range[0] < self.range[1] < math.inf, "`range` must be [lowest, highest].")
        known = bool(self.features) and set(self.features) <= set(get_args(Feature))
        self._require(known, f"`features` takes some of: {', '.join(get_args(Feature))}.")
        shapes_fit = all(isinstance(example, str) != self.pair for example in self.examples)
        self._require(shapes_fit, f"each of `examples` must be {self.takes}.")
        self._require(self.pair or not self.siamese, "`encoding: siamese` needs `pair: true`.")
        if self.head == "cosine":
            self._require(self.siamese, "`head: cosine` needs `encoding: siamese`.")
            self._require(self.outputs <= 2, "`head: cosine` gives a score or one of two classes.")

    def _require(self, condition: bool, problem: str) -> None:
        if not condition:
            raise MinBertError(f"Task {self.name!r}: {problem}")

    @property
    def siamese(self) -> bool:
        return self.encoding == "siamese"

    @property
    def outputs(self) -> int:
        return len(self.labels) if self.labels else 1

    @property
    def takes(self) -> str:
        return "a pair of texts" if self.pair else "one text"

    def as_batch(self, inputs: Any) -> Any:
        """Wrap a single input in a list. Two texts in a list are one input only if the task takes pairs."""
        two_texts = isinstance(inputs, list | tuple) and len(inputs) == 2 and all(isinstance(x, str) for x in inputs)
        is_single = isinstance(inputs, str | dict) or (two_texts and (self.pair or isinstance(inputs, tuple)))
        return [inputs] if is_single else inputs

    def shown_examples(self) -> list[Any]:
        """Never a training row, which may be private."""
        stand_in = ["The parcel came today.", "My order has arrived."]
        return list(self.examples) or [stand_in if self.pair else stand_in[0]]
