"""Label cells -> class numbers and scores."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.model.kinds import MAX_CLASSES
from minbert_hf.tables.cells import as_list
from minbert_hf.tables.table import NUMBER

WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{1,2}", re.ASCII)
COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.ASCII)
# From spreadsheets in several languages, from pandas and from databases.
PLACEHOLDER = re.compile(r"(?i:#?N/A|-?NaN|<NA>)|NaT|NULL|\\N|#N[AV]|#N/[DB]|#[A-ZÀ-ÞА-Я¡¿/0]+[!?]")
MAY_MEAN_MISSING = ("NA", "None", "null")  # these are also real class names
TYPE_KEYS = ("label", "type", "entity", "entity_group", "tag", "labels")  # for the label in a span's object
NO_THEN_YES = {("0", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"), ("different", "same")}
# A spreadsheet turns each of these into the other.
BOOLEAN_SYNONYMS = [{"0": "false", "1": "true"}, {"false": "0", "true": "1"}]

Parser = Callable[[Any], float]  # raises ValueError, whose message follows the value in a sentence


def is_placeholder(cell: Any) -> bool:
    """Whether a program wrote this `cell` for a missing value."""
    return isinstance(cell, str) and bool(PLACEHOLDER.fullmatch(cell.strip()))


def class_name(cell: Any) -> str:
    """A `cell` without what spreadsheets add: spaces, and the `.0` of a whole number."""
    text = " ".join(str(cell).split())
    whole = WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def class_key(cell: Any) -> str:
    """The same for each `cell` that names the same class."""
    return unicodedata.normalize("NFC", class_name(cell)).casefold()


def with_class_names(cell: Any, names: Sequence[str]) -> Any:
    """A dataset's `cell`, with its `names` in place of class numbers: alone, in a list, or as a span's label."""
    if (items := as_list(cell)) is not None:
        return [with_class_names(item, names) for item in items]
    if isinstance(cell, dict):
        return cell | {key: with_class_names(cell[key], names) for key in cell.keys() & set(TYPE_KEYS)}
    if cell is None:
        return None
    number = class_name(cell)
    if not number.isdecimal() or int(number) >= len(names):
        raise ValueError(f"{cell!r:.60} is not the number of one of the dataset's {len(names)} classes.")
    return names[int(number)]


def distinct_names(cells: Iterable[Any], table: str) -> list[str]:
    """The classes in the `cells` of a `table`, each in its first spelling: sorted by name, or by value."""
    spellings: dict[str, str] = {}
    for cell in dict.fromkeys(cells):
        spellings.setdefault(class_key(cell), class_name(cell))
    names = list(spellings.values())
    if len(names) > MAX_CLASSES:
        raise MinBertError(f"{table} has {len(names):,} different labels; the limit is {MAX_CLASSES:,} classes.")
    return sorted(names, key=as_number if are_numbers(names) else str.casefold)


def find_classes(cells: Iterable[Any], table: str) -> list[str]:
    """The classes of a classification: the `distinct_names` in the `cells` of a `table`, with "no" before "yes"."""
    names = distinct_names(cells, table)
    if len(names) < 2:
        raise MinBertError(f"{table} needs at least two different labels, but has {names}.")
    return names[::-1] if is_no_then_yes(names[::-1]) else names


def are_numbers(names: Iterable[str]) -> bool:
    """Whether each of the `names` is a number."""
    return all(NUMBER.fullmatch(name) for name in names)


def is_no_then_yes(labels: Sequence[str]) -> bool:
    """Whether these `labels` are two, such as "no" and "yes" or "not spam" and "spam", in that order."""
    if len(labels) != 2:
        return False
    first, second = map(class_key, labels)
    return (first, second) in NO_THEN_YES or bool(re.fullmatch(rf"no[tn]?[ _-]{re.escape(second)}", first))


def parse_label(parse: Parser, cell: Any) -> float:
    """What `parse` gives for a `cell`. Its error becomes a whole sentence."""
    try:
        return parse(cell)
    except MinBertError:
        raise
    except ValueError as error:
        raise ValueError(f"the label {cell!r:.60} {error}") from None


def class_parser(labels: Sequence[str], numbered: bool) -> Parser:
    """Reads one of `labels` by its name. If they are `numbered` and no name is a number, also by its index."""
    indices = {class_key(label): index for index, label in enumerate(labels)}
    names_are_numbers = any(NUMBER.fullmatch(name) or name in ("false", "true") for name in indices)
    if numbered and not names_are_numbers:
        indices |= {str(index): index for index in range(len(labels))}
    for synonyms in BOOLEAN_SYNONYMS:
        if len(labels) == 2 and synonyms.keys() <= indices.keys():
            indices = {synonym: indices[name] for name, synonym in synonyms.items()} | indices

    def parse(cell: Any) -> float:
        key = class_key(cell)
        if key not in indices:
            raise ValueError(f"is not one of the task's classes. {suggest(key, labels[:50])}")
        return indices[key]

    return parse


def score_parser(scale: Sequence[float], target: Sequence[float]) -> Parser:
    """Reads a score within `scale`, and maps it linearly onto `target`. Both are (lowest, highest)."""
    low, high = scale
    slack = 1e-6 * (high - low)  # a score stored as float32 can pass its bound by a rounding error

    def parse(cell: Any) -> float:
        text = str(cell).strip()
        if not NUMBER.fullmatch(text):
            raise ValueError("is not a number.")
        readings = [as_number(text)]
        if COULD_BE_THOUSANDS.fullmatch(text):
            readings.append(float(text.replace(",", "")))
        scores = [score for score in readings if low - slack <= score <= high + slack]
        if not scores:
            raise ValueError(f"is outside the range {low:g} to {high:g}.")
        if len(scores) > 1:
            raise ValueError(f"could mean {scores[0]:g} or {scores[1]:g}. Write it without a comma.")
        if tuple(scale) == tuple(target):
            return scores[0]
        return target[0] + (scores[0] - low) * (target[1] - target[0]) / (high - low)

    return parse


def as_number(text: str) -> float:
    """The value of a `text` that matches `NUMBER`."""
    return float(text.replace(",", "."))
