"""A table's texts and labels: first with the labels as cells, then as numbers."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from minbert_hf.data.labels import Parser, class_key, is_placeholder
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.texts import Row
from minbert_hf.recipes.sections import Columns
from minbert_hf.tables.columns import ColumnFinder
from minbert_hf.tables.table import Table, is_blank

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examples:
    """Rows with checked labels. An array of indices picks some."""

    rows: list[Row]
    labels: np.ndarray  # (rows,) class numbers or scores; NaN where there is none
    line_numbers: np.ndarray  # (rows,) in their file

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: np.ndarray) -> "Examples":
        rows = [self.rows[index] for index in indices.tolist()]
        return Examples(rows, self.labels[indices], self.line_numbers[indices])

    def without(self, indices: np.ndarray) -> "Examples":
        """All but those at `indices`."""
        return self[np.setdiff1d(np.arange(len(self)), indices)]

    def sample(self, size: int, seed: int) -> "Examples":
        """Up to `size` rows that `seed` picks, in their order."""
        shuffled = np.random.default_rng(seed).permutation(len(self))
        return self[np.sort(shuffled[:size])]

    def digest(self) -> str:
        """A hash of the rows and labels. Run folders store it, so a change to it is a new format."""
        return hashlib.sha256(json.dumps(self.rows).encode() + self.labels.tobytes()).hexdigest()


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

    @classmethod
    def read(cls, table: Table, columns: Columns, pair: bool | None, task: str | None) -> Self:
        """Read all rows.

        Args:
            table: An open table.
            columns: The names that the user gave.
            pair: Whether a row has two texts. With None, the table decides.
            task: The name of the task whose labels are wanted. With None, only texts are read.
        """
        if not table.columns:
            return cls(table.name, table.unit, bool(pair))
        finder = ColumnFinder(table, columns)
        text_columns = finder.texts(pair)
        label_column = None if task is None else finder.label(task, text_columns)
        class_names = None if label_column is None else table.class_names.get(label_column)
        raw = cls(table.name, table.unit, len(text_columns) == 2, class_names)
        skipped = []
        for record in table.records():
            number, cells = record
            texts = table.texts(record, text_columns)
            cell = None if label_column is None else cells[label_column]
            if label_column is not None and (is_blank(cell) or (class_names and cell == -1)):
                raw.unlabelled.append(texts)
                skipped.append(number)
            elif isinstance(cell, list | dict):
                raise MinBertError(f"{table.location(number)}: expected one label, but found {cell!r:.60}.")
            else:
                raw.rows.append(texts)
                raw.cells.append(cell)
                raw.line_numbers.append(number)
        if skipped:
            logger.warning(f"{table.name}: skipped {len(skipped):,} without a label ({listed(table.unit, skipped)}).")
        return raw

    def without_placeholders(self, classes: Sequence[str]) -> Self:
        """Take a cell such as `#N/A` or `NaN` as no label, unless it names one of `classes`."""
        real = {class_key(name) for name in classes}
        missing = {cell for cell in set(self.cells) if is_placeholder(cell) and class_key(cell) not in real}
        if not missing:
            return self
        kept = [index for index, cell in enumerate(self.cells) if cell not in missing]
        skipped = [index for index, cell in enumerate(self.cells) if cell in missing]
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
        return [self.class_names[cell] for cell in self.cells] if self.class_names else self.cells

    def parsed(self, parse: Parser, by_name: bool = False) -> Examples:
        """The examples with the numbers that `parse` gives. With `by_name`, it reads the `named_cells`."""
        cells = self.named_cells() if by_name else self.cells
        values: dict[Any, float] = {None: np.nan}
        for number, cell in zip(self.line_numbers, cells, strict=True):
            if cell not in values:
                values[cell] = self._parse_cell(parse, cell, number)
        labels = np.array([values[cell] for cell in cells], np.float64)
        return Examples(self.rows, labels, np.array(self.line_numbers, int))

    def _parse_cell(self, parse: Parser, cell: Any, number: int) -> float:
        try:
            return parse(cell)
        except MinBertError:
            raise
        except ValueError as error:
            raise MinBertError(f"{self.table}, {self.unit} {number}: the label {cell!r:.60} {error}") from None


def listed(unit: str, numbers: Sequence[int]) -> str:
    """The first of these line or row `numbers` for a message, such as "lines 4, 5". `unit` is "line" or "row"."""
    shown = [str(number) for number in numbers[:20]]
    if len(numbers) > len(shown):
        shown.append("...")
    return f"{unit}s {', '.join(shown)}"
