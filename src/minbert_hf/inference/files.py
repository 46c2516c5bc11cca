"""Predictions and embeddings for the rows of a table. Rows stream through, so memory does not grow with the file."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self, TextIO

import numpy as np
import pyarrow as pa

from minbert_hf.data.atomic import staged_file
from minbert_hf.data.columns import RENAMED, ColumnFinder
from minbert_hf.data.table import Table
from minbert_hf.data.writers import arrow_types, as_text, spreadsheet_text, write_json_lines, write_table
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.model.tokenization import Row
from minbert_hf.recipes.sections import Columns

logger = logging.getLogger(__name__)

# Rows are sorted by length within a chunk, so a large one wastes little; these bounds keep it small in memory.
CHUNK_ROWS, CHUNK_CHARACTERS, CHUNK_NUMBERS = 8192, 16_000_000, 4_000_000

Cells = Sequence[Any]
Answer = dict[str, Any]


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
        finder = ColumnFinder(table, columns)
        texts = finder.texts(pair)
        return cls(table, texts, finder.id(), sum(1 for record in table.records() if table.texts(record, texts)))

    def answered(self, answer: Callable[[list[Row]], Iterable[Any]], width: int) -> Iterator[tuple[Cells, Any]]:
        """Each row's cells, with the answer for its texts, which has about `width` numbers."""
        cells, rows, characters = [], [], 0
        for record in self.table.records():
            cells.append(record[1])
            rows.append(self.table.texts(record, self.text_columns))
            characters += sum(len(cell) for cell in record[1] if isinstance(cell, str))
            if len(rows) == CHUNK_ROWS or len(rows) * width > CHUNK_NUMBERS or characters > CHUNK_CHARACTERS:
                yield from zip(cells, answer(rows), strict=True)
                cells, rows, characters = [], [], 0
        yield from zip(cells, answer(rows), strict=True)

    def write(self, output: Path, added: dict[str, pa.DataType], rows: Iterable[tuple[Cells, Cells]]) -> None:
        """The input's columns, then the `added` ones. An input column whose name is taken gets a prefix."""
        names: list[str] = []
        for number, name in enumerate(self.table.columns, start=1):
            name = name or f"column_{number}"
            while name in added or name in names:
                name = RENAMED + name
            names.append(name)
        types = self.table.arrow_types or []
        if output.suffix.lower() == ".parquet" and not types:
            types = arrow_types((cells for _, cells in self.table.records()), len(names))
        write_table(output, [*names, *added], ([*cells, *new] for cells, new in rows), [*types, *added.values()])


def print_predictions(predictor: Predictor, task: Task, rows: InputRows, file: TextIO, top_k: int | None) -> None:
    answered, column = _predictions(predictor, task, rows, top_k), rows.id_column
    write_json_lines(file, (answer if column is None else {"id": cells[column]} | answer for cells, answer in answered))


def write_predictions(
    predictor: Predictor, task: Task, rows: InputRows, output: Path, top_k: int | None = None
) -> None:
    answered = _predictions(predictor, task, rows, top_k)
    added, cells_of = _answer_columns(task, top_k, nested=output.suffix.lower() == ".jsonl")

    def cells_with_problem(answer: Answer) -> Cells:
        return [*[None] * len(added), answer["problem"]] if "problem" in answer else [*cells_of(answer), None]

    filled = ((cells, cells_with_problem(answer)) for cells, answer in answered)
    rows.write(output, added | {"problem": pa.string()}, filled)


def _predictions(
    predictor: Predictor, task: Task, rows: InputRows, top_k: int | None
) -> Iterator[tuple[Cells, Answer]]:
    problems = Counter[str | None]()
    for cells, answer in rows.answered(partial(predictor.predict, task.name, top_k=top_k), task.outputs):
        problems[answer.get("problem")] += 1
        yield cells, answer
    _report(problems, "have no answer")


def _answer_columns(
    task: Task, top_k: int | None, nested: bool
) -> tuple[dict[str, pa.DataType], Callable[[Answer], Cells]]:
    """The columns for an answer, and the function that gives their cells."""
    if task.labels is None:
        return {"score": pa.float64()}, lambda answer: [answer["score"]]
    columns = {"label": pa.string(), "score": pa.float64()}
    if nested:
        return columns | {"probabilities": None}, lambda answer: list(answer.values())
    if top_k is None:
        columns |= {f"p({label})": pa.float64() for label in task.labels}
        return columns, lambda answer: [answer["label"], answer["score"], *answer["probabilities"].values()]
    for rank in range(2, min(top_k, task.outputs) + 1):
        columns |= {f"label_{rank}": pa.string(), f"score_{rank}": pa.float64()}
    return columns, lambda answer: list(chain.from_iterable(answer["probabilities"].items()))


def _with_problems(
    predictor: Predictor, rows: InputRows, compute: Callable[[list[Row]], np.ndarray], width: int, effect: str
) -> Iterator[tuple[Cells, np.ndarray, str | None]]:
    """Each row's cells, its `width` numbers, and its problem."""

    def answer(texts: list[Row]) -> Iterable[Any]:
        return zip(compute(texts), predictor.problems(texts, pair=len(rows.text_columns) == 2), strict=True)

    problems = Counter[str | None]()
    for cells, (numbers, problem) in rows.answered(answer, width):
        problems[problem] += 1
        yield cells, numbers, problem
    _report(problems, effect)


def _report(problems: Counter[str | None], effect: str) -> None:
    if counts := [f"{count:,} {problem}" for problem, count in problems.items() if problem]:
        logger.warning(f"Of {problems.total():,} rows, these {effect}: {', '.join(counts)}.")


def leaderboard_lines(predictor: Predictor, task: Task, rows: InputRows) -> Iterator[str]:
    """The format of the CS224N leaderboard: a header, then `id , prediction` with the class number or the score."""
    if rows.count and rows.id_column is None:
        raise MinBertError(f"{rows.table.name} has no id column, which a leaderboard file needs. Use --id-column.")
    yield "id , prediction\n"
    effect = "get a mere guess, as the format has no empty answer"
    for cells, logits, _ in _with_problems(predictor, rows, partial(predictor.logits, task.name), task.outputs, effect):
        name = as_text(cells[rows.id_column or 0]).strip()
        if set(name) & set(',;"\t\r\n'):
            raise MinBertError(f"The id {name!r:.60} cannot be written to a leaderboard file, which has no quoting.")
        yield f"{spreadsheet_text(name)} , {logits.argmax() if task.labels else logits[0]!s}\n"


def write_embeddings(predictor: Predictor, rows: InputRows, output: Path, normalize: bool) -> None:
    embed = partial(predictor.embed, normalize=normalize)
    answered = _with_problems(predictor, rows, embed, predictor.config.hidden_size, "have a vector that means nothing")
    if output.suffix.lower() != ".npy":
        added = {"embedding": pa.list_(pa.float32()), "problem": pa.string()}
        rows.write(output, added, ((cells, [vector.tolist(), problem]) for cells, vector, problem in answered))
        return
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows.count, predictor.config.hidden_size)}
    with staged_file(output.resolve()) as path, path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(vector.astype("<f4").tobytes() for _, vector, _ in answered)
