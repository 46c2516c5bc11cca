"""The rows of a table that is being answered. They stream through in chunks, so memory does not grow with the file."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from minbert_hf.model.predictor import Predictor
from minbert_hf.model.texts import Row
from minbert_hf.recipes.sections import Columns
from minbert_hf.tables.columns import RENAMED, ColumnFinder
from minbert_hf.tables.table import Record, Table
from minbert_hf.tables.workbook_writer import check_workbook_size
from minbert_hf.tables.writers import arrow_types, write_table

logger = logging.getLogger(__name__)

# Rows are sorted by length within a chunk, so a large one is fast. These bounds keep it small in memory.
CHUNK_ROWS = 8192
CHUNK_CHARACTERS = 16_000_000
CHUNK_NUMBERS = 1_000_000  # in its answers

Cells = Sequence[Any]


@dataclass(frozen=True)
class InputRows:
    """A table whose rows have all been found readable."""

    table: Table
    text_columns: tuple[int, ...]
    id_column: int | None
    count: int
    chunk_rows: int = CHUNK_ROWS
    on_progress: Callable[[int, int], None] | None = None  # before each chunk, gets the rows done and `count`

    @classmethod
    def check(cls, table: Table, columns: Columns, pair: bool) -> Self:
        """Read a `table` of texts, or with `pair` of pairs, so that a bad row is reported before any is answered."""
        if not table.columns:
            return cls(table, (), None, 0)
        finder = ColumnFinder(table, columns)
        text_columns = finder.texts(pair)
        id_column = finder.id()
        count = 0
        for record in table.records():
            table.texts(record, text_columns)
            count += 1
        return cls(table, text_columns, id_column, count)

    def answered(self, answer: Callable[[list[Row]], Iterable[Any]], width: int) -> Iterator[tuple[Cells, Any]]:
        """Each row's cells, with what `answer` gives for its texts. One answer holds about `width` numbers."""
        done = 0
        for chunk in self._chunks(min(self.chunk_rows, CHUNK_NUMBERS // width + 1)):
            if self.on_progress:
                self.on_progress(done, self.count)
            done += len(chunk)
            texts = [self.table.texts(record, self.text_columns) for record in chunk]
            yield from zip((cells for _, cells in chunk), answer(texts), strict=True)

    def indent(self, cells: Cells) -> int:
        """How many characters of white space stand before the text in a row's `cells`."""
        text = self.table.whole_text((0, cells), self.text_columns[0])
        return len(text) - len(text.lstrip())

    def computed(
        self, predictor: Predictor, compute: Callable[[list[Row]], np.ndarray], width: int, effect: str
    ) -> Iterator[tuple[Cells, np.ndarray, str | None]]:
        """Each row's cells, its numbers and its problem.

        Args:
            predictor: Tells which rows have a problem.
            compute: Gives (rows, width) numbers, whether or not they mean anything.
            width: How many it gives for a row.
            effect: For `report_problems`.
        """

        def answer(texts: list[Row]) -> Iterable[Any]:
            return zip(compute(texts), predictor.problems(texts, pair=len(self.text_columns) == 2), strict=True)

        problems = Counter[str | None]()
        for cells, (numbers, problem) in self.answered(answer, width):
            problems[problem] += 1
            yield cells, numbers, problem
        report_problems(problems, effect)

    def write(self, output: Path, added: dict[str, pa.DataType], rows: Iterable[tuple[Cells, Cells]]) -> None:
        """Write the input's columns and the `added` ones to `output`. `rows` gives the cells of both."""
        names: list[str] = []
        for number, name in enumerate(self.table.columns, start=1):
            name = name or f"column_{number}"
            while name in added or name in names:
                name = RENAMED + name
            names.append(name)
        if output.suffix.lower() == ".xlsx":
            check_workbook_size(self.count, len(names) + len(added))
        types = self.table.arrow_types or []
        if output.suffix.lower() == ".parquet" and not types:
            types = arrow_types((cells for _, cells in self.table.records()), len(names))
        write_table(output, [*names, *added], ([*cells, *new] for cells, new in rows), [*types, *added.values()])

    def _chunks(self, most_rows: int) -> Iterator[list[Record]]:
        chunk = []
        characters = 0
        for number, cells in self.table.records():
            chunk.append((number, cells))
            characters += sum(len(cell) for cell in cells if isinstance(cell, str))
            if len(chunk) == most_rows or characters > CHUNK_CHARACTERS:
                yield chunk
                chunk = []
                characters = 0
        yield chunk


def report_problems(problems: Counter[str | None], effect: str) -> None:
    """Say how many rows have each of the `problems`, and its `effect` on them. None counts the rows that have none."""
    if counts := [f"{count:,} {problem}" for problem, count in problems.items() if problem]:
        logger.warning(f"Of {problems.total():,} rows, these {effect}: {', '.join(counts)}.")
