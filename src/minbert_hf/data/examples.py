"""A table's texts and labels: first with the labels as cells, then as numbers."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from minbert_hf.data.labels import Parser, class_key, is_placeholder, parse_label, with_class_names
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.texts import Row
from minbert_hf.recipes.sections import Columns
from minbert_hf.tables.columns import ColumnFinder
from minbert_hf.tables.table import Record, Table, is_blank

logger = logging.getLogger(__name__)


# In a column that says whether a row has one label.
YES = ("1", "true", "yes", "y", "x")
NO = ("0", "false", "no", "n")


@dataclass(frozen=True)
class Examples:
    """Rows with checked labels. An array of indices picks some."""

    rows: list[Row]
    labels: np.ndarray  # by row, in the form that the `Targets` of their kind describe
    line_numbers: np.ndarray  # (rows,) in their file

    @classmethod
    def concatenate(cls, parts: Sequence[Examples]) -> Examples:
        """The rows of all `parts`, in order."""
        labels = np.concatenate([part.labels for part in parts])
        line_numbers = np.concatenate([part.line_numbers for part in parts])
        return cls([row for part in parts for row in part.rows], labels, line_numbers)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: np.ndarray) -> Examples:
        rows = [self.rows[index] for index in indices.tolist()]
        return Examples(rows, self.labels[indices], self.line_numbers[indices])

    def without(self, indices: np.ndarray) -> Examples:
        """All but those at `indices`."""
        return self[np.setdiff1d(np.arange(len(self)), indices)]

    def sample(self, size: int, seed: int) -> Examples:
        """Up to `size` rows that `seed` picks, in their order."""
        shuffled = np.random.default_rng(seed).permutation(len(self))
        return self[np.sort(shuffled[:size])]

    def digest(self) -> str:
        """A hash of the rows and labels. Run folders store it, so a change to it is a new format."""
        labels = json.dumps(self.labels.tolist()).encode() if self.labels.dtype == object else self.labels.tobytes()
        return hashlib.sha256(json.dumps(self.rows).encode() + labels).hexdigest()


@dataclass(frozen=True)
class RawExamples:
    """Rows whose labels are still cells, since a task's classes may yet have to be found from them."""

    table: str  # its name
    unit: str  # `line` or `row`
    pair: bool
    class_names: list[str] | None = None  # a dataset's own names for its class numbers
    rows: list[Row] = field(default_factory=list)
    cells: list[Any] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)
    unlabelled: list[Row] = field(default_factory=list)
    # What spans may point into, by line number.
    unstripped: dict[int, str] = field(default_factory=dict)  # the texts that had spaces around them
    words: dict[int, list[str]] = field(default_factory=dict)

    @classmethod
    def read(
        cls, table: Table, columns: Columns, pair: bool | None, task: str | None, indicators: Sequence[str] = ()
    ) -> Self:
        """Read all rows.

        Args:
            table: An open table.
            columns: The names that the user gave.
            pair: Whether a row has two texts. With None, the table decides.
            task: The name of the task whose labels are wanted. With None, only texts are read.
            indicators: The labels of a multi-label task, each of which may have a 0/1 column.
        """
        if not table.columns:
            return cls(table.name, table.unit, bool(pair))
        finder = ColumnFinder(table, columns)
        text_columns = finder.texts(pair)
        words_column = finder.words(text_columns)
        cell_of, class_names = _label_reader(finder, text_columns, task, indicators)

        raw = cls(table.name, table.unit, len(text_columns) == 2, class_names)
        skipped = []
        for record in table.records():
            number = record[0]
            texts = table.texts(record, text_columns)
            cell = cell_of(record)
            if task is not None and (is_blank(cell) or (class_names and cell == -1)):
                raw.unlabelled.append(texts)
                skipped.append(number)
                continue
            raw.rows.append(texts)
            raw.cells.append(cell)
            raw.line_numbers.append(number)
            if (whole := table.whole_text(record, text_columns[0])) != texts[0]:
                raw.unstripped[number] = whole
            if (words := table.words(record, words_column)) is not None:
                raw.words[number] = words
        if skipped:
            lines = listed(table.unit, skipped)
            logger.warning(f"{table.name}: skipped {len(skipped):,} without a label ({lines}) for {task}.")
        return raw

    def location(self, index: int) -> str:
        """The row at `index` in a message, such as "reviews.csv, line 7"."""
        return f"{self.table}, {self.unit} {self.line_numbers[index]}"

    def without_placeholders(self, classes: Sequence[str]) -> Self:
        """Take a cell such as `#N/A` or `NaN` as no label, unless it names one of `classes`."""
        real = {class_key(name) for name in classes}
        texts = {cell for cell in self.cells if isinstance(cell, str)}
        missing = {cell for cell in texts if is_placeholder(cell) and class_key(cell) not in real}
        if not missing:
            return self
        is_missing = np.array([isinstance(cell, str) and cell in missing for cell in self.cells])
        kept = np.flatnonzero(~is_missing).tolist()
        skipped = np.flatnonzero(is_missing).tolist()
        lines = listed(self.unit, [self.line_numbers[index] for index in skipped])
        logger.warning(
            f"{self.table}: skipped {len(skipped):,} without a label ({lines}), as they hold "
            f"{', '.join(sorted(map(repr, missing)))}. If that is a class, list it under `labels`."
        )
        return replace(
            self,
            rows=[self.rows[index] for index in kept],
            cells=[self.cells[index] for index in kept],
            line_numbers=[self.line_numbers[index] for index in kept],
            unlabelled=self.unlabelled + [self.rows[index] for index in skipped],
        )

    def named_cells(self) -> list[Any]:
        """The cells, with a dataset's class numbers replaced by its names for them."""
        if not self.class_names:
            return self.cells
        return self.map_cells(lambda index: with_class_names(self.cells[index], self.class_names or []))

    def require_single_labels(self) -> None:
        """Refuse a cell that holds a list or an object."""
        for index, cell in enumerate(self.cells):
            if isinstance(cell, list | dict):
                raise MinBertError(f"{self.location(index)}: expected one label, but found {cell!r:.60}.")

    def parsed(self, parse: Parser, by_name: bool = False) -> Examples:
        """The examples with the one number that `parse` gives for each. With `by_name`, it reads the `named_cells`."""
        self.require_single_labels()
        cells = self.named_cells() if by_name else self.cells
        values: dict[Any, float] = {None: np.nan}

        def number_of(index: int) -> float:
            if cells[index] not in values:
                values[cells[index]] = parse_label(parse, cells[index])
            return values[cells[index]]

        return self.with_labels(np.array(self.map_cells(number_of), np.float64))

    def with_labels(self, labels: np.ndarray) -> Examples:
        """These rows with their checked `labels`."""
        return Examples(self.rows, labels, np.array(self.line_numbers, int))

    def map_cells[T](self, read: Callable[[int], T]) -> list[T]:
        """What `read` gives for the index of each row. A `ValueError` from it is reported with the row's line."""
        results = []
        for index in range(len(self.cells)):
            try:
                results.append(read(index))
            except MinBertError:
                raise
            except ValueError as error:
                raise MinBertError(f"{self.location(index)}: {error}") from None
        return results


def _label_reader(
    finder: ColumnFinder, text_columns: Sequence[int], task: str | None, indicators: Sequence[str]
) -> tuple[Callable[[Record], Any], list[str] | None]:
    """A function that gives a record's label cell, and the table's own names for the class numbers in it."""
    if task is None:
        return lambda record: None, None
    if columns := finder.indicators(task, indicators):
        return partial(_indicated, finder.table, dict(zip(indicators, columns, strict=True))), None
    column = finder.label(task, text_columns)
    return lambda record: record[1][column], finder.table.class_names.get(column)


def _indicated(table: Table, columns: dict[str, int], record: Record) -> list[str] | None:
    """The labels whose `columns` say yes; None if all are empty."""
    number, cells = record
    marks = {label: cells[column] for label, column in columns.items()}
    marks = {label: mark for label, mark in marks.items() if not is_blank(mark) and not is_placeholder(mark)}
    for label, mark in marks.items():
        if class_key(mark) not in YES + NO:
            raise MinBertError(f"{table.location(number)}: the column {label!r} holds {mark!r:.60}, and not 0 or 1.")
    return [label for label, mark in marks.items() if class_key(mark) in YES] if marks else None


def listed(unit: str, numbers: Sequence[int]) -> str:
    """The first of these line or row `numbers` for a message, such as "lines 4, 5". `unit` is "line" or "row"."""
    shown = [str(number) for number in numbers[:20]]
    if len(numbers) > len(shown):
        shown.append("...")
    return f"{unit}s {', '.join(shown)}"
