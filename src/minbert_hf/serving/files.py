"""Write the predictions or the embeddings for a table's rows."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa

from minbert_hf.model.kinds import Answer
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.serving.input_rows import Cells, InputRows, report_problems
from minbert_hf.serving.kinds import format_of
from minbert_hf.storage.atomic import staged_file
from minbert_hf.tables.writers import write_json_lines

PROBLEM_COLUMN = {"problem": pa.string()}


def print_predictions(predictor: Predictor, task: Task, rows: InputRows, file: TextIO, top_k: int | None) -> None:
    """Write the answer for each of the `rows` to an open `file`, as a line of JSON with the row's id if it has one."""
    answered = _predictions(predictor, task, rows, top_k)
    if rows.id_column is None:
        write_json_lines(file, (answer for _, answer in answered))
    else:
        write_json_lines(file, ({"id": cells[rows.id_column]} | answer for cells, answer in answered))


def write_predictions(
    predictor: Predictor, task: Task, rows: InputRows, output: Path, top_k: int | None = None
) -> None:
    """Write the `rows` to the table `output`, each followed by its answer and its problem."""
    answer_format = format_of(task)
    is_nested = output.suffix.lower() == ".jsonl"
    columns = dict.fromkeys(answer_format.keys()) if is_nested else answer_format.columns(top_k)

    def cells_of(answer: Answer) -> Cells:
        if "problem" in answer:
            return [None] * len(columns) + [answer["problem"]]
        if is_nested:
            return [*answer.values(), None]
        return [*answer_format.cells(answer, top_k), None]

    answered = _predictions(predictor, task, rows, top_k)
    rows.write(output, columns | PROBLEM_COLUMN, ((cells, cells_of(answer)) for cells, answer in answered))


def write_embeddings(predictor: Predictor, rows: InputRows, output: Path, normalize: bool) -> None:
    """Write a vector for each of the `rows` to `output`: as one array in a `.npy` file, or as a column of a table."""
    width = predictor.config.hidden_size
    embed = partial(predictor.embed, normalize=normalize)
    embedded = rows.computed(predictor, embed, width, effect="have a vector that means nothing")
    if output.suffix.lower() != ".npy":
        columns = {"embedding": pa.list_(pa.float32())} | PROBLEM_COLUMN
        rows.write(output, columns, ((cells, [vector.tolist(), problem]) for cells, vector, problem in embedded))
        return
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows.count, width)}
    with staged_file(output.resolve()) as path, path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(vector.astype("<f4").tobytes() for _, vector, _ in embedded)


def _predictions(
    predictor: Predictor, task: Task, rows: InputRows, top_k: int | None
) -> Iterator[tuple[Cells, Answer]]:
    problems = Counter[str | None]()
    for cells, answer in rows.answered(partial(predictor.predict, task.name, top_k=top_k), task.output.size):
        problems[answer.get("problem")] += 1
        yield cells, answer
    report_problems(problems, "have no answer")
