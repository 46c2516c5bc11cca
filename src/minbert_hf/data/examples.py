"""A table's texts and labels, checked against a task."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minbert_hf.data.columns import ColumnFinder
from minbert_hf.data.labels import Parser, class_name, class_parser, is_placeholder, score_parser
from minbert_hf.data.table import Table, is_blank
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.tasks import Task
from minbert_hf.model.tokenization import Row
from minbert_hf.recipes.sections import Columns

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examples:
    rows: list[Row]
    labels: np.ndarray  # (rows,) class numbers or scores; NaN where there is none
    numbers: np.ndarray  # (rows,) each row's line in its file

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: np.ndarray) -> "Examples":
        return Examples([self.rows[place] for place in places.tolist()], self.labels[places], self.numbers[places])

    def without(self, indices: np.ndarray) -> "Examples":
        return self[np.setdiff1d(np.arange(len(self)), indices)]

    def digest(self) -> str:
        """Run folders store this, so a change to it is a new format."""
        return hashlib.sha256(json.dumps(self.rows).encode() + self.labels.tobytes()).hexdigest()

    def sample(self, size: int, seed: int) -> "Examples":
        return self[np.sort(np.random.default_rng(seed).permutation(len(self))[:size])]


@dataclass(frozen=True)
class RawExamples:
    """Rows whose labels are still cells, since a task's classes may yet have to be found from them."""

    table: str
    unit: str
    pair: bool
    rows: list[Row]
    cells: list[Any]
    numbers: list[int]
    class_names: list[str] | None  # a dataset's own names for its class numbers
    unlabelled: list[Row]

    @classmethod
    def read(cls, table: Table, columns: Columns, pair: bool | None, task: str | None) -> "RawExamples":
        """Without a `task`, only texts are read."""
        if not table.columns:
            return cls(table.name, table.unit, bool(pair), [], [], [], None, [])
        finder = ColumnFinder(table, columns)
        texts = finder.texts(pair)
        label = None if task is None else finder.label(task, texts)
        names = None if label is None else table.class_names.get(label)
        rows, cells, numbers, unlabelled, skipped = [], [], [], [], []
        for record in table.records():
            number, cell = record[0], None if label is None else record[1][label]
            if label is not None and (is_blank(cell) or (names and cell == -1)):
                unlabelled.append(table.texts(record, texts))
                skipped.append(number)
                continue
            if isinstance(cell, list | dict):
                raise MinBertError(f"{table.place(number)}: expected one label, but found {cell!r:.60}.")
            rows.append(table.texts(record, texts))
            cells.append(cell)
            numbers.append(number)
        if skipped:
            logger.warning(f"{table.name}: skipped {len(skipped):,} without a label ({listed(table.unit, skipped)}).")
        return cls(table.name, table.unit, len(texts) == 2, rows, cells, numbers, names, unlabelled)

    def without_placeholders(self, classes: Sequence[str] | None) -> "RawExamples":
        """A cell such as `#N/A` or `NaN` is no label, unless it names one of `classes`."""
        real = {class_name(name).casefold() for name in classes or ()}
        missing = {cell for cell in set(self.cells) if is_placeholder(cell) and class_name(cell).casefold() not in real}
        if not missing:
            return self
        kept = [row for row, cell in enumerate(self.cells) if cell not in missing]
        skipped = [row for row, cell in enumerate(self.cells) if cell in missing]
        lines = listed(self.unit, [self.numbers[row] for row in skipped])
        logger.warning(
            f"{self.table}: skipped {len(skipped):,} without a label ({lines}), as they hold "
            f"{', '.join(sorted(map(repr, missing)))}. If that is a class, list it under `labels`."
        )
        return replace(
            self,
            rows=[self.rows[row] for row in kept],
            cells=[self.cells[row] for row in kept],
            numbers=[self.numbers[row] for row in kept],
            unlabelled=self.unlabelled + [self.rows[row] for row in skipped],
        )

    def named_cells(self) -> list[Any]:
        return [self.class_names[cell] for cell in self.cells] if self.class_names else self.cells

    def for_task(self, task: Task, scale: tuple[float, float] | None = None) -> Examples:
        """`scale` is the range of this table's scores, if it is not the task's."""
        if task.range is not None:
            return self.parsed(score_parser(scale or task.range, task.range), self.cells)
        assert task.labels is not None
        # A dataset's class numbers follow its own order, which may not be the task's.
        known = {class_name(label).casefold() for label in task.labels}
        by_name = any(class_name(name).casefold() in known for name in self.class_names or ())
        return self.parsed(class_parser(task.labels, task.numbered), self.named_cells() if by_name else self.cells)

    def parsed(self, parse: Parser, cells: list[Any]) -> Examples:
        values: dict[Any, float] = {None: np.nan}
        for number, cell in zip(self.numbers, cells, strict=True):
            if cell not in values:
                try:
                    values[cell] = parse(cell)
                except ValueError as error:
                    raise MinBertError(f"{self.table}, {self.unit} {number}: the label {cell!r:.60} {error}") from None
        return Examples(self.rows, np.array([values[cell] for cell in cells], np.float64), np.array(self.numbers, int))


def listed(unit: str, numbers: Sequence[int]) -> str:
    """Such as "lines 4, 5"."""
    return f"{unit}s {', '.join(map(str, numbers[:20]))}{', ...' if len(numbers) > 20 else ''}"
