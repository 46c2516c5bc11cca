"""A table's texts and labels: first with the labels as cells, then as numbers."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any, Self

import numpy as np

from minbert_hf.data.labels import Parser, class_key, is_placeholder, parse_label, with_class_names
from minbert_hf.data.rows import Rows
from minbert_hf.model.errors import MinBertError
from minbert_hf.storage.mapped import mapped
from minbert_hf.tables.table import is_blank

logger = logging.getLogger(__name__)

MOST_LISTED = 20


@dataclass(frozen=True)
class Examples:
    """Rows with checked labels. An array of indices picks some."""

    rows: Rows
    labels: np.ndarray  # by row, in the form that the `Targets` of their kind describe
    line_numbers: np.ndarray  # (rows,) in their file

    @classmethod
    def concatenate(cls, parts: Sequence[Examples]) -> Examples:
        """The rows of all `parts`, in order."""
        rows = Rows.of(chain.from_iterable(part.rows for part in parts), parts[0].rows.width)
        labels = np.concatenate([part.labels for part in parts])
        return cls(rows, labels, np.concatenate([part.line_numbers for part in parts]))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: np.ndarray) -> Examples:
        return Examples(self.rows[indices], mapped(self.labels[indices]), mapped(self.line_numbers[indices]))

    def without(self, indices: np.ndarray) -> Examples:
        """All but those at `indices`."""
        return self[np.delete(np.arange(len(self)), indices)]

    def sample(self, size: int, seed: int) -> Examples:
        """Up to `size` rows that `seed` picks, in their order."""
        shuffled = np.random.default_rng(seed).permutation(len(self))
        return self[np.sort(shuffled[:size])]

    def label_bytes(self) -> bytes | memoryview:
        """The labels, to be hashed."""
        if self.labels.dtype == object:
            return json.dumps(self.labels.tolist()).encode()
        return np.ascontiguousarray(self.labels).data

    def digest(self) -> str:
        """A hash of the rows and labels. Run folders store it, so a change to it is a new format."""
        content = hashlib.sha256(self.rows.digest.encode())
        content.update(self.label_bytes())
        return content.hexdigest()


@dataclass(frozen=True)
class RawExamples:
    """Rows whose labels are still cells, since a task's classes may yet have to be found from them.

    Each distinct cell is kept and read once, however many rows have it.
    """

    table: str  # its name
    unit: str  # `line` or `row`
    class_names: list[str] | None  # a dataset's own names for its class numbers
    all_rows: Rows  # also those without a label
    all_line_numbers: np.ndarray
    all_originals: Rows  # for spans: each first text if it had spaces around it, and its words in JSON; or else ""
    rows: Rows
    cells: list[Any]  # the distinct ones, in the order in which they first occur
    cell_numbers: np.ndarray  # (rows,) which of those each has

    @property
    def pair(self) -> bool:
        """Whether a row has two texts."""
        return self.rows.width == 2

    @property
    def unlabelled(self) -> int:
        """How many of the table's rows have no label."""
        return len(self.all_rows) - len(self.rows)

    def location(self, index: int) -> str:
        """The row at `index` in a message, such as "reviews.csv, line 7"."""
        return f"{self.table}, {self.unit} {self.all_line_numbers[self.rows.positions[index]]}"

    def original(self, index: int) -> tuple[str, list[str] | None]:
        """What the spans of the row at `index` point into: its text as it was given, and its words if it listed any."""
        unstripped, words = self.all_originals[self.rows.positions[index]]
        return unstripped or self.rows[index][0], json.loads(words) if words else None

    def cell_counts(self) -> np.ndarray:
        """How many rows have each of the `cells`."""
        return np.bincount(self.cell_numbers, minlength=len(self.cells))

    def without_blanks(self, task: str) -> Self:
        """Only the rows that have a label for this `task`."""
        is_missing = [is_blank(cell) or (bool(self.class_names) and cell == -1) for cell in self.cells]
        return self._without(is_missing, f" for {task}.")

    def without_placeholders(self, classes: Sequence[str]) -> Self:
        """Take a cell such as `#N/A` or `NaN` as no label, unless it names one of `classes`."""
        real = {class_key(name) for name in classes}
        is_missing = [is_placeholder(cell) and class_key(cell) not in real for cell in self.cells]
        shown = ", ".join(sorted(map(repr, compress(self.cells, is_missing))))
        return self._without(is_missing, f", as they hold {shown}. If that is a class, list it under `labels`.")

    def named_cells(self) -> list[Any]:
        """The cells, with a dataset's class numbers replaced by its names for them."""
        if not self.class_names:
            return self.cells
        return self.map_cells(lambda cell: with_class_names(cell, self.class_names or []), self.cells)

    def require_single_labels(self) -> None:
        """Refuse a cell that holds a list or an object."""

        def check(cell: Any) -> None:
            if isinstance(cell, list | dict):
                raise ValueError(f"expected one label, but found {cell!r:.60}.")

        self.map_cells(check, self.cells)

    def parsed(self, parse: Parser, by_name: bool = False) -> Examples:
        """The examples with the one number that `parse` gives for each. With `by_name`, it reads the `named_cells`."""
        self.require_single_labels()
        cells = self.named_cells() if by_name else self.cells
        numbers = self.map_cells(lambda cell: np.nan if cell is None else parse_label(parse, cell), cells)
        return self.with_labels(np.array(numbers, np.float64)[self.cell_numbers])

    def with_labels(self, labels: np.ndarray) -> Examples:
        """These rows with their checked `labels`."""
        return Examples(self.rows, mapped(labels), mapped(self.all_line_numbers[self.rows.positions]))

    def map_cells[T](self, read: Callable[[Any], T], cells: Sequence[Any]) -> list[T]:
        """What `read` gives for each of `cells`, which stand for ours. A `ValueError` names the first such line."""
        return self._map(read, cells, self._first_row_with)

    def map_rows[T](self, read: Callable[[int], T]) -> list[T]:
        """What `read` gives for the index of each row. A `ValueError` from it is reported with the row's line."""
        return self._map(read, range(len(self.rows)), row_of=int)

    def _first_row_with(self, cell_number: int) -> int:
        return int((self.cell_numbers == cell_number).argmax())

    def _map[T](self, read: Callable[[Any], T], items: Sequence[Any], row_of: Callable[[int], int]) -> list[T]:
        results = []
        for number, item in enumerate(items):
            try:
                results.append(read(item))
            except MinBertError:
                raise
            except ValueError as error:
                raise MinBertError(f"{self.location(row_of(number))}: {error}") from None
        return results

    def _without(self, is_missing: list[bool], reason: str) -> Self:
        if not any(is_missing):
            return self
        is_label = ~np.array(is_missing)
        is_kept = is_label[self.cell_numbers]
        skipped = self.all_line_numbers[self.rows.positions[~is_kept]]
        logger.warning(f"{self.table}: skipped {len(skipped):,} without a label ({listed(self.unit, skipped)}){reason}")
        new_numbers = is_label.cumsum() - 1
        return replace(
            self,
            rows=self.rows[is_kept],
            cells=list(compress(self.cells, is_label)),
            cell_numbers=mapped(new_numbers[self.cell_numbers[is_kept]]),
        )


def listed(unit: str, numbers: np.ndarray) -> str:
    """The first of these line or row `numbers` for a message, such as "lines 4, 5". `unit` is "line" or "row"."""
    shown = [str(number) for number in numbers[:MOST_LISTED]]
    if len(numbers) > len(shown):
        shown.append("...")
    return f"{unit}s {', '.join(shown)}"
