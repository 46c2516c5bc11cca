"""Label cells -> class numbers and scores."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from minbert_hf.data.table import is_blank
from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.model.tasks import MAX_CLASSES

NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{1,2}", re.ASCII)
COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.ASCII)

Parser = Callable[[Any], float]  # raises ValueError, whose message follows the value in a sentence


def is_missing(cell: Any) -> bool:
    return is_blank(cell) or (isinstance(cell, float) and math.isnan(cell))


def class_name(cell: Any) -> str:
    """A cell without what spreadsheets add: spaces, and the `.0` of a whole number."""
    text = " ".join(str(cell).split())
    whole = WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def find_classes(cells: Iterable[Any], table: str) -> list[str]:
    """The classes that occur, sorted, each in its first spelling."""
    spellings: dict[str, str] = {}
    for name in map(class_name, dict.fromkeys(cells)):
        spellings.setdefault(name.casefold(), name)
    names = list(spellings.values())
    if len(names) > MAX_CLASSES:
        raise MinBertError(f"{table} has {len(names):,} different labels; the limit is {MAX_CLASSES:,} classes.")
    if len(names) < 2:
        raise MinBertError(f"{table} needs at least two different labels, but has {names}.")
    if not all(NUMBER.fullmatch(name) for name in names):
        return sorted(names, key=str.casefold)
    if fractions := [name for name in names if not _number(name).is_integer()]:
        raise MinBertError(
            f"{table} has labels such as {fractions[0]}. Give the task a `range` if they are scores, "
            "or list them under `labels` if they are classes."
        )
    return sorted(names, key=_number)


def class_parser(labels: Sequence[str]) -> Parser:
    """A class is written as its name or, unless a name is a number itself, as its place in the list from 0."""
    places = {class_name(label).casefold(): place for place, label in enumerate(labels)}
    if not any(NUMBER.fullmatch(name) for name in places):
        places |= {str(place): place for place in range(len(labels))}
    if len(labels) == 2 and {"0", "1"} <= places.keys():
        places = {"false": places["0"], "true": places["1"]} | places
        if {"false", "true"} == {label.casefold() for label in labels}:  # whichever way round they are listed
            places |= {"0": places["false"], "1": places["true"]}

    def parse(cell: Any) -> float:
        name = class_name(cell).casefold()
        if name not in places:
            raise ValueError(f"is not one of the task's classes. {suggest(name, labels[:50])}")
        return places[name]

    return parse


def score_parser(scale: Sequence[float], target: Sequence[float]) -> Parser:
    """Scores within `scale`, mapped linearly onto `target`."""
    low, high = scale

    def parse(cell: Any) -> float:
        text = str(cell).strip()
        if not NUMBER.fullmatch(text):
            raise ValueError("is not a number.")
        readings = [_number(text), *([float(text.replace(",", ""))] if COULD_BE_THOUSANDS.fullmatch(text) else [])]
        slack = 1e-6 * (high - low)  # a score stored as float32 can pass its bound by a rounding error
        scores = [score for score in readings if low - slack <= score <= high + slack]
        if not scores:
            raise ValueError(f"is outside the range {low:g} to {high:g}.")
        if len(scores) > 1:
            raise ValueError(f"could mean {scores[0]:g} or {scores[1]:g}. Write it without a comma.")
        if tuple(scale) == tuple(target):
            return scores[0]
        return target[0] + (scores[0] - low) * (target[1] - target[0]) / (high - low)

    return parse


def _number(text: str) -> float:
    return float(text.replace(",", "."))
