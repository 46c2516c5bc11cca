"""Find in a task's rows what its recipe leaves out: its kind, and its labels or range."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, assert_never

import numpy as np

from minbert_hf.data.entities import are_bio_tags, cell_items, read_entities
from minbert_hf.data.examples import RawExamples
from minbert_hf.data.label_sets import find_labels, joined_example
from minbert_hf.data.labels import (
    COULD_BE_THOUSANDS,
    MAY_MEAN_MISSING,
    are_numbers,
    as_number,
    class_key,
    class_name,
    distinct_names,
    find_classes,
    is_no_then_yes,
)
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.kinds import KindName
from minbert_hf.model.spans import is_within_word
from minbert_hf.tables.cells import as_list

logger = logging.getLogger(__name__)

# From this many rows, and this many classes for each row, a column is more likely an id or a score than a class.
FEWEST_ROWS_TO_DOUBT = 20
DOUBTFUL_CLASSES_PER_ROW = 0.75
MOST_EDGES_WITHIN_WORDS = 0.01  # so few are slips of the labelling


@dataclass(frozen=True)
class Finder:
    """Looks at the label cells of one task.

    Attributes:
        task: Its name.
        training: Its labelled training sources whose cells are the task's own labels or scores.
        dev: Likewise its dev source, whose scores must fit the range too.
        mapped: The classes onto which other sources map labels of their own.
        table: The name of its first source, for messages.
    """

    task: str
    training: Sequence[RawExamples]
    dev: Sequence[RawExamples]
    mapped: Sequence[str]
    table: str

    def kind(self, labels: Sequence[str] | None) -> KindName:
        """The kind that the cells leave no doubt of. `labels` are those that the recipe states."""
        stated = {class_key(label) for label in labels or ()}
        counts = np.array([count for raw in self.training for count in raw.cell_counts()], int)  # the rows of each cell
        is_other = [not (isinstance(cell, str) and class_key(cell) in stated) for cell in self._cells]
        is_list = [isinstance(cell, dict) or as_list(cell) is not None for cell in self._cells]
        others = list(compress(self._cells, is_other))
        if 2 * (counts * is_other * is_list).sum() > (counts * is_other).sum() and not self.mapped:
            return "spans" if self._lists_are_spans() else "multilabel"
        for raw in self.training:
            raw.require_single_labels()

        names = list(dict.fromkeys(map(class_name, dict.fromkeys(others))))
        tags = [name.replace(",", " ").split() for name in names]
        if any(len(own) > 1 for own in tags) and are_bio_tags({tag for own in tags for tag in own}):
            return "spans"
        has_own_names = any(raw.class_names for raw in self.training)
        if labels or self.mapped or has_own_names:
            return "classification"
        if example := joined_example([str(cell).strip() for cell in dict.fromkeys(others)]):
            other: KindName = "regression" if are_numbers(names) else "classification"
            raise self._doubt(f"has cells such as {example!r:.60}, which look like joined tags", "multilabel", other)
        numbers = [name for name in names if are_numbers([name])]
        if not all(as_number(name).is_integer() for name in numbers):
            words = [name for name in names if not are_numbers([name])]
            if not words:
                return "regression"
            if len(numbers) > len(words):
                raise self._doubt(
                    f"has scores with decimals, but also {words[0]!r:.60}", "regression", "classification"
                )
        rows = counts.sum()
        if rows >= FEWEST_ROWS_TO_DOUBT and len(names) >= DOUBTFUL_CLASSES_PER_ROW * rows:
            problem = f"has {len(names):,} different labels in {rows:,} rows, so check its label column"
            raise self._doubt(problem, "regression" if are_numbers(names) else "multilabel", "classification")
        return "classification"

    def missing_fields(self, kind: KindName, stated: dict[str, Any]) -> dict[str, Any]:
        """The fields of `Task` that a task of this `kind` needs, and that are not among the `stated` ones."""
        if kind == "spans":
            return self._span_fields(stated)
        if stated.get("labels") or stated.get("range"):
            return {}
        match kind:
            case "classification":
                return self._classes()
            case "multilabel":
                return {"labels": self._noted(find_labels(self._own_sources()), "labels"), "numbered": False}
            case "regression":
                return {"range": self._range()}
            case _:
                assert_never(kind)

    @cached_property
    def _cells(self) -> list[Any]:
        return [cell for raw in self.training for cell in raw.named_cells()]

    def _own_sources(self) -> Sequence[RawExamples]:
        if not any(raw.cells for raw in self.training):
            raise MinBertError(f"{self.table} has no labels for task {self.task!r}. State its `labels` or `range`.")
        return self.training

    def _lists_are_spans(self) -> bool:
        """They are if they hold objects or BIO tags, or one entry for each word."""
        lists = [cell for cell in self._cells if isinstance(cell, dict) or as_list(cell) is not None]
        if any(isinstance(cell, dict) for cell in lists):
            return True
        items = [item for cell in lists for item in cell_items(cell)]
        if any(isinstance(item, dict | list | tuple) for item in items):
            return True
        if items and are_bio_tags(set(map(str, items))):
            return True
        if not any(len(set(map(str, own))) < len(own) for own in map(cell_items, lists)):  # no tag is repeated
            return False
        matches = [match for raw in self.training for match in _has_an_entry_for_each_word(raw)]
        return sum(matches) > 0.9 * len(matches)

    def _classes(self) -> dict[str, Any]:
        for raw in self.training:
            raw.require_single_labels()
        if len(self.training) == 1 and not self.mapped and (names := self.training[0].class_names):
            return {"labels": self._noted(names, "classes")}
        labels = find_classes([*self._cells, *self.mapped], self.table)
        return {"labels": self._noted(labels, "classes"), "numbered": is_no_then_yes(labels)}

    def _range(self) -> tuple[float, float]:
        """Rounded outward to one digit of its width, so that 1.2 to 4.6 becomes 1 to 5."""
        names = {class_name(cell) for raw in (*self._own_sources(), *self.dev) for cell in raw.cells}
        numbers = [name for name in names if are_numbers([name])]  # any other is reported later, with its line
        commas = [name for name in numbers if "," in name]
        if commas and all(map(COULD_BE_THOUSANDS.fullmatch, commas)):
            raise MinBertError(f"In {self.table}, {min(commas)} may have a decimal comma or not. State the `range`.")
        scores = {score for score in map(as_number, numbers) if math.isfinite(score)}
        if len(scores) < 2:
            raise MinBertError(f"{self.table} needs at least two different scores for task {self.task!r}.")
        digits = -math.floor(math.log10(max(scores) - min(scores)))
        low = round(math.floor(round(min(scores) * 10**digits, 9)) / 10**digits, digits)
        high = round(math.ceil(round(max(scores) * 10**digits, 9)) / 10**digits, digits)
        logger.info(f"{self.task}: found scores, and takes their range as {low:g} to {high:g}.")
        return float(low), float(high)

    def _span_fields(self, stated: dict[str, Any]) -> dict[str, Any]:
        entities = [
            (row[0], entity)
            for raw in self.training
            for row, own in zip(raw.rows, read_entities(raw), strict=True)
            for entity in own
        ]
        fields: dict[str, Any] = {"numbered": False}
        if not stated.get("labels"):
            if not entities:
                raise MinBertError(f"No row of {self.table} has a span for task {self.task!r}.")
            labels = distinct_names((entity.label for _, entity in entities), self.table)
            fields["labels"] = self._noted(labels, "entity types")
        if stated.get("whole_words") is None:
            cuts = sum(is_within_word(text, edge) for text, entity in entities for edge in (entity.start, entity.end))
            fields["whole_words"] = cuts <= MOST_EDGES_WITHIN_WORDS * 2 * len(entities)
        return fields

    def _noted(self, labels: list[str], what: str) -> list[str]:
        logger.info(f"{self.task}: found {len(labels):,} {what}: {', '.join(labels):.200}")
        for name in sorted(set(labels) & set(MAY_MEAN_MISSING)):
            logger.warning(f"{self.table}: {name!r} is taken as a class. If it means no label, empty those cells.")
        return labels

    def _doubt(self, problem: str, likely: KindName, other: KindName) -> MinBertError:
        return MinBertError(
            f"Task {self.task!r}: {self.table} {problem}. Say what the labels are: add the line `kind: {likely}` or "
            f"`kind: {other}` to the task, or the override tasks.{self.task}.kind={likely}."
        )


def _has_an_entry_for_each_word(raw: RawExamples) -> Iterator[bool]:
    for index, number in enumerate(raw.cell_numbers):
        text, words = raw.original(index)
        yield len(as_list(raw.cells[number]) or ()) == len(words or text.split())
