"""Write the predictions or the embeddings for a table's rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import starmap
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.kinds import Answer
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.serving.input_rows import Cells, InputRows, report_problems
from minbert_hf.serving.kinds import AnswerFormat, format_of
from minbert_hf.storage.atomic import staged_file
from minbert_hf.tables.columns import RENAMED
from minbert_hf.tables.writers import write_json_lines

PROBLEM_COLUMN = {"problem": pa.string()}


def print_predictions(
    predictor: Predictor, tasks: Sequence[Task], rows: InputRows, file: TextIO, top_k: int | None
) -> None:
    """Write a line of JSON to an open `file` for each of the `rows`, with the row's id if it has one.

    The line holds the answer itself if there is one of the `tasks`, and otherwise each answer under its task's name.
    """
    id_key = "id" if len(tasks) == 1 or all(task.name != "id" for task in tasks) else f"{RENAMED}id"

    def line(cells: Cells, answers: dict[str, Answer]) -> dict[str, Any]:
        content = answers[tasks[0].name] if len(tasks) == 1 else answers
        return content if rows.id_column is None else {id_key: cells[rows.id_column]} | content

    write_json_lines(file, starmap(line, _predictions(predictor, tasks, rows, top_k)))


def write_predictions(
    predictor: Predictor, tasks: Sequence[Task], rows: InputRows, output: Path, top_k: int | None = None
) -> None:
    """Write the `rows` to the table `output`, each followed by the answers of the `tasks`, and by its problem."""
    layouts = [_Columns(task, top_k, output.suffix.lower() == ".jsonl", is_alone=len(tasks) == 1) for task in tasks]
    columns = [column for layout in layouts for column in layout.columns().items()] + list(PROBLEM_COLUMN.items())
    if repeated := [name for name, count in Counter(name for name, _ in columns).items() if count > 1]:
        raise MinBertError(f"Two answers would have the column {repeated[0]!r}. Predict these tasks apart.")

    def cells_of(answers: dict[str, Answer]) -> Cells:
        if problem := answers[tasks[0].name].get("problem"):
            return [None] * (len(columns) - 1) + [problem]
        cells = [cell for layout in layouts for cell in layout.cells(answers[layout.task.name])]
        return [*cells, "truncated" if any("truncated" in answer for answer in answers.values()) else None]

    answered = _predictions(predictor, tasks, rows, top_k)
    rows.write(output, dict(columns), ((cells, cells_of(answers)) for cells, answers in answered))


def write_embeddings(
    predictor: Predictor, rows: InputRows, output: Path, normalize: bool, prompt_name: str | None
) -> None:
    """Write a vector for each of the `rows` to `output`: as one array in a `.npy` file, or as a column of a table."""
    width = predictor.config.embedding_size
    embed = partial(predictor.embed, normalize=normalize, prompt_name=prompt_name)
    embedded = rows.computed(predictor, embed, width, effect="have a vector that means nothing")
    if output.suffix.lower() != ".npy":
        columns = {"embedding": pa.list_(pa.float32())} | PROBLEM_COLUMN
        rows.write(output, columns, ((cells, [vector.tolist(), problem]) for cells, vector, problem in embedded))
        return
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows.count, width)}
    with staged_file(output.resolve()) as path, path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(vector.astype("<f4").tobytes() for _, vector, _ in embedded)


@dataclass(frozen=True)
class _Columns:
    """Where one task's answer stands in an output table."""

    task: Task
    top_k: int | None
    is_nested: bool  # in JSON Lines, a cell may hold an object
    is_alone: bool  # beside other tasks, the columns carry the task's name

    @cached_property
    def format(self) -> AnswerFormat:
        return format_of(self.task)

    def columns(self) -> dict[str, pa.DataType]:
        if self.is_nested:
            return dict.fromkeys(self.format.keys() if self.is_alone else [self.task.name])
        prefix = "" if self.is_alone else f"{self.task.name}."
        return {prefix + name: arrow_type for name, arrow_type in self.format.columns(self.top_k).items()}

    def cells(self, answer: Answer) -> list[Any]:
        if self.is_nested:
            return list(map(answer.get, self.format.keys())) if self.is_alone else [answer]
        return self.format.cells(answer, self.top_k)


def _predictions(
    predictor: Predictor, tasks: Sequence[Task], rows: InputRows, top_k: int | None
) -> Iterator[tuple[Cells, dict[str, Answer]]]:
    predict = partial(predictor.predict_all, tasks=[task.name for task in tasks], top_k=top_k)
    problems = Counter[str | None]()
    for cells, answers in rows.answered(predict, width=sum(task.output.size for task in tasks)):
        problem = answers[tasks[0].name].get("problem")
        problems[problem] += 1
        if not problem and (indent := rows.indent(cells)):  # offsets point into the cell, and the text was stripped
            answers = {task.name: format_of(task).shifted(answers[task.name], indent) for task in tasks}
        yield cells, answers
    report_problems(problems, "have no answer")
