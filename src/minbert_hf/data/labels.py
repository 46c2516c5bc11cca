"""Label cells -> class numbers and scores."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import permutations
from typing import Any

from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.model.tasks import MAX_CLASSES

NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{1,2}", re.ASCII)
COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.ASCII)
# From spreadsheets in several languages, from pandas and from databases.
PLACEHOLDER = re.compile(r"(?i:#?N/A|-?NaN|<NA>)|NaT|NULL|\\N|#N[AV]|#N/[DB]|#[A-ZÀ-ÞА-Я¡¿/0]+[!?]")
MAY_MEAN_MISSING = ("NA", "None", "null")  # these are also real class names
NO_THEN_YES = {("0", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"), ("different", "same")}

Parser = Callable[[Any], float]  # raises ValueError, whose message follows the value in a sentence


def is_placeholder(cell: Any) -> bool:
    """Whether a program wrote this cell for a missing value."""
    return isinstance(cell, str) and bool(PLACEHOLDER.fullmatch(cell.strip()))


def class_name(cell: Any) -> str:
    """A cell without what spreadsheets add: spaces, and the `.0` of a whole number."""
    text = " ".join(str(cell).split())
    whole = WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def find_classes(cells: Iterable[Any], table: str) -> list[str]:
    """The classes that occur, sorted or as "no" then "yes", each in its first spelling."""
    spellings: dict[str, str] = {}
    for name in map(class_name, dict.fromkeys(cells)):
        spellings.setdefault(name.casefold(), name)
    names = list(spellings.values())
    if len(names) > MAX_CLASSES:
        raise MinBertError(f"{table} has {len(names):,} different labels; the limit is {MAX_CLASSES:,} classes.")
    if len(names) < 2:
        raise MinBertError(f"{table} needs at least two different labels, but has {names}.")
    if not all(NUMBER.fullmatch(name) for name in names):
        names.sort(key=str.casefold)
        return names[::-1] if is_no_then_yes(names[::-1]) else names
    if fractions := [name for name in names if not _number(name).is_integer()]:
        raise MinBertError(
            f"{table} has labels such as {fractions[0]}. Give the task a `range` if they are scores, "
            "or list them under `labels` if they are classes."
        )
    return sorted(names, key=_number)


def is_no_then_yes(labels: Sequence[str]) -> bool:
    names = tuple(class_name(label).casefold() for label in labels)
    return names in NO_THEN_YES or (
        len(names) == 2 and bool(re.fullmatch(rf"no[tn]?[ _-]{re.escape(names[1])}", names[0]))
    )


def class_parser(labels: Sequence[str], numbered: bool) -> Parser:
    """Classes by name; if `numbered` and no name is a number itself, also by their place in the list from 0."""
    places = {class_name(label).casefold(): place for place, label in enumerate(labels)}
    if numbered and not any(NUMBER.fullmatch(name) or name in ("false", "true") for name in places):
        places |= {str(place): place for place in range(len(labels))}
    for words, synonyms in permutations([("0", "1"), ("false", "true")]):  # a spreadsheet turns one into the other
        if len(labels) == 2 and set(words) <= places.keys():
            places = {synonym: places[word] for word, synonym in zip(words, synonyms, strict=True)} | places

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
