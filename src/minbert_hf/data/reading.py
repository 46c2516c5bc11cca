"""One pass over a table, which streams its texts and the label cells of all its tasks into arrays."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from minbert_hf.data.cache import CacheEntry
from minbert_hf.data.chunks import with_progress
from minbert_hf.data.examples import RawExamples
from minbert_hf.data.labels import class_key, is_placeholder
from minbert_hf.data.rows import Rows, encode_rows, in_chunks
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.texts import Row
from minbert_hf.recipes.sections import Columns
from minbert_hf.storage.mapped import Arrays, spooled
from minbert_hf.tables.columns import ColumnFinder
from minbert_hf.tables.table import Record, Table, is_blank

# In a column that says whether a row has one label.
YES = ("1", "true", "yes", "y", "x")
NO = ("0", "false", "no", "n")


@dataclass(frozen=True)
class Reading:
    """The indices of the columns that one task reads."""

    task: str | None
    texts: tuple[int, ...]
    words: int = 0
    label: int | None = None
    indicators: dict[str, int] = field(default_factory=dict)  # by label, if each has a 0/1 column

    @classmethod
    def find(
        cls, table: Table, columns: Columns, pair: bool | None, task: str | None, indicators: Sequence[str] = ()
    ) -> Self:
        """Find them by a table's header.

        Args:
            table: An open table.
            columns: The names that the user gave.
            pair: Whether a row has two texts. With None, the table decides.
            task: The name of the task whose labels are wanted. With None, only texts are read.
            indicators: The labels of a multi-label task, each of which may have a 0/1 column.
        """
        if not table.columns:
            return cls(task, (0, 1) if pair else (0,))
        finder = ColumnFinder(table, columns)
        texts = finder.texts(pair)
        reading = cls(task, texts, finder.words(texts))
        if task is None:
            return reading
        if found := finder.indicators(task, indicators):
            return replace(reading, indicators=dict(zip(indicators, found, strict=True)))
        return replace(reading, label=finder.label(task, texts))

    def cell(self, table: Table, record: Record) -> Any:
        """The label cell in a `record` of the `table`."""
        if self.indicators:
            return _indicated(table, self.indicators, record)
        return None if self.label is None else record[1][self.label]


def read_examples(table: Table, reading: Reading) -> RawExamples:
    """What one `reading` finds in a `table`. Nothing is kept in the cache."""
    (raw,) = _examples(table, [reading], _scan(table, [reading]))
    return raw


def read_texts(table: Table) -> Rows:
    """The texts or the pairs in the usual columns of a `table`."""
    return read_examples(table, Reading.find(table, Columns(), pair=None, task=None)).rows


def read_for_training(table: Table, readings: Sequence[Reading]) -> list[RawExamples]:
    """What each of the `readings` finds in a `table`. They have the same texts. A large table is cached."""
    scan = partial(_scan, table, readings)
    if table.digest is None:
        return _examples(table, readings, scan())
    entry = CacheEntry.of([Reading, Rows, class_key], table.digest(), list(map(asdict, readings)))
    return _examples(table, readings, entry.get(scan, by_row="line_numbers"))


def _scan(table: Table, readings: Sequence[Reading]) -> Arrays:
    first = readings[0]
    columns = [_DistinctCells() for _ in readings]

    def parse(record: Record) -> tuple[int, Row, Row, list[int]]:
        texts = table.texts(record, first.texts)
        whole = table.whole_text(record, first.texts[0])
        words = table.words(record, first.words)
        original = ("" if whole == texts[0] else whole, "" if words is None else json.dumps(words))
        cells = [column.number(reading.cell(table, record)) for column, reading in zip(columns, readings, strict=True)]
        return record[0], texts, original, cells

    def arrays(chunk: Sequence[tuple[int, Row, Row, list[int]]]) -> Arrays:
        numbers, rows, originals, cells = zip(*chunk, strict=True) if chunk else ((),) * 4
        return {
            "line_numbers": np.array(numbers, np.int64),
            "cell_numbers": np.array(cells, np.int32).reshape(-1, len(readings)),
            **encode_rows(rows, len(first.texts)),
            **{f"original_{name}": array for name, array in encode_rows(originals, 2).items()},
        }

    found = spooled(with_progress(map(arrays, in_chunks(map(parse, table.records()))), f"Reading {table.name}"))
    # A date or a decimal becomes its text, by which it would be compared anyway.
    cells = json.dumps([column.cells for column in columns], default=str, skipkeys=True)
    return found | {"cells": np.frombuffer(cells.encode(), np.uint8)}


def _examples(table: Table, readings: Sequence[Reading], arrays: Arrays) -> list[RawExamples]:
    rows = Rows.stored(arrays["utf8"], arrays["sizes"])
    originals = Rows.stored(arrays["original_utf8"], arrays["original_sizes"])
    columns = zip(readings, json.loads(arrays["cells"].tobytes()), arrays["cell_numbers"].T, strict=True)
    results = []
    for reading, cells, cell_numbers in columns:
        raw = RawExamples(
            table=table.name,
            unit=table.unit,
            class_names=None if reading.label is None else table.class_names.get(reading.label),
            all_rows=rows,
            all_line_numbers=arrays["line_numbers"],
            all_originals=originals,
            rows=rows,
            cells=cells,
            cell_numbers=cell_numbers,
        )
        results.append(raw if reading.task is None else raw.without_blanks(reading.task))
    return results


class _DistinctCells:
    """Numbers the cells of one column as they come."""

    def __init__(self) -> None:
        self.cells: list[Any] = []
        self.numbers: dict[Hashable, int] = {}

    def number(self, cell: Any) -> int:
        key = cell if isinstance(cell, str) else (repr(cell),)  # which tells 1 from 1.0 and True, and takes a list
        number = self.numbers.setdefault(key, len(self.cells))
        if number == len(self.cells):
            self.cells.append(cell)
        return number


def _indicated(table: Table, columns: dict[str, int], record: Record) -> list[str] | None:
    """The labels whose `columns` say yes; None if all are empty."""
    number, cells = record
    marks = {label: cells[column] for label, column in columns.items()}
    marks = {label: mark for label, mark in marks.items() if not is_blank(mark) and not is_placeholder(mark)}
    for label, mark in marks.items():
        if class_key(mark) not in YES + NO:
            raise MinBertError(f"{table.location(number)}: the column {label!r} holds {mark!r:.60}, and not 0 or 1.")
    return [label for label, mark in marks.items() if class_key(mark) in YES] if marks else None
