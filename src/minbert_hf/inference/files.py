"""Predictions and embeddings for the rows of a table. Rows stream through, so memory does not grow with the file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, TextIO

import numpy as np
import pyarrow as pa

from minbert_hf.data.atomic import staged_file
from minbert_hf.data.columns import ColumnFinder
from minbert_hf.data.table import Table
from minbert_hf.data.writers import arrow_types, as_text, spreadsheet_text, write_json_lines, write_table
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.model.tokenization import Row
from minbert_hf.recipes.sections import Columns

# Rows are sorted by length within a chunk, so a large one wastes little; these bounds keep it small in memory.
CHUNK_ROWS, CHUNK_CHARACTERS = 8192, 16_000_000

Cells = Sequence[Any]


@dataclass(frozen=True)
class InputRows:
    table: Table
    text_columns: tuple[int, ...]
    id_column: int | None
    count: int

    @classmethod
    def check(cls, table: Table, columns: Columns, pair: bool) -> Self:
        """Read the table once, so that a bad row is reported before any is answered."""
        if not table.columns:
            return cls(table, (), None, 0)
        finder = ColumnFinder(table.name, table.columns, columns)
        texts = finder.texts(pair)
        return cls(table, texts, finder.id(), sum(1 for record in table.records() if table.texts(record, texts)))

    def answered(self, answer: Callable[[list[Row]], Iterable[Any]]) -> Iterator[tuple[Cells, Any]]:
        """Each row's cells, with the answer for its texts."""
        cells, rows, characters = [], [], 0
        for record in self.table.records():
            cells.append(record[1])
            rows.append(self.table.texts(record, self.text_columns))
            characters += sum(map(len, rows[-1]))
            if len(rows) == CHUNK_ROWS or characters > CHUNK_CHARACTERS:
                yield from zip(cells, answer(rows), strict=True)
                cells, rows, characters = [], [], 0
        yield from zip(cells, answer(rows), strict=True)

    def write(self, output: Path, added: dict[str, pa.DataType], rows: Iterable[tuple[Cells, Cells]]) -> None:
        """The input's columns, then the `added` ones. An input column whose name is taken gets a prefix."""
        names: list[str] = []
        for number, name in enumerate(self.table.columns, start=1):
            name = name or f"column_{number}"
            while name in added or name in names:
                name = f"input_{name}"
            names.append(name)
        types = self.table.arrow_types or []
        if output.suffix.lower() == ".parquet" and not types:
            types = arrow_types((cells for _, cells in self.table.records()), len(names))
        write_table(output, [*names, *added], ([*cells, *new] for cells, new in rows), [*types, *added.values()])


def print_predictions(predictor: Predictor, task: Task, rows: InputRows, file: TextIO) -> None:
    answered = rows.answered(partial(predictor.predict, task.name))
    column = rows.id_column
    write_json_lines(file, (answer if column is None else {"id": cells[column]} | answer for cells, answer in answered))


def write_predictions(predictor: Predictor, task: Task, rows: InputRows, output: Path) -> None:
    answered = rows.answered(partial(predictor.predict, task.name))
    if task.labels is None:
        rows.write(output, {"score": pa.float64()}, ((cells, [answer["score"]]) for cells, answer in answered))
    elif output.suffix.lower() == ".jsonl":
        added = dict.fromkeys(("label", "score", "probabilities"))
        rows.write(output, added, ((cells, list(answer.values())) for cells, answer in answered))
    else:
        added = {"label": pa.string(), "score": pa.float64()} | {f"p({label})": pa.float64() for label in task.labels}
        flat = ((cells, [one["label"], one["score"], *one["probabilities"].values()]) for cells, one in answered)
        rows.write(output, added, flat)


def leaderboard_lines(predictor: Predictor, task: Task, rows: InputRows) -> Iterator[str]:
    """The format of the CS224N leaderboard: a header, then `id , prediction` with the class number or the score."""
    if rows.count and rows.id_column is None:
        raise MinBertError(f"{rows.table.name} has no id column, which a leaderboard file needs. Use --id-column.")
    yield "id , prediction\n"
    for cells, logits in rows.answered(partial(predictor.logits, task.name)):
        name = as_text(cells[rows.id_column or 0]).strip()
        if set(name) & set(',;"\t\r\n'):
            raise MinBertError(f"The id {name!r:.60} cannot be written to a leaderboard file, which has no quoting.")
        yield f"{spreadsheet_text(name)} , {logits.argmax() if task.labels else logits[0]!s}\n"


def write_embeddings(predictor: Predictor, rows: InputRows, output: Path, normalize: bool) -> None:
    answered = rows.answered(partial(predictor.embed, normalize=normalize))
    if output.suffix.lower() != ".npy":
        added = {"embedding": pa.list_(pa.float32())}
        rows.write(output, added, ((cells, [vector.tolist()]) for cells, vector in answered))
        return
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows.count, predictor.config.hidden_size)}
    with staged_file(output.resolve()) as path, path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(vector.astype("<f4").tobytes() for _, vector in answered)
