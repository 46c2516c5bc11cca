"""The file that the CS224N leaderboard takes: a header, then `id , prediction` with a class number or a score."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.serving.input_rows import InputRows
from minbert_hf.serving.kinds import format_of
from minbert_hf.storage.atomic import staged_file
from minbert_hf.tables.writers import as_text, spreadsheet_text

SUFFIXES = (".csv", ".txt")


def write_leaderboard(predictor: Predictor, tasks: Sequence[Task], rows: InputRows, output: Path | None) -> None:
    """Write the answers of the one task in `tasks` for `rows` to the file `output`, or else to standard output."""
    task, *others = tasks
    if others:
        names = ", ".join(one.name for one in tasks)
        raise MinBertError(f"A leaderboard is for one task. Choose with `task`: {names}.")
    if rows.count and rows.id_column is None:
        raise MinBertError(f"{rows.table.name} has no id column, which a leaderboard file needs. Use `columns.id`.")
    if output is None:
        sys.stdout.writelines(_lines(predictor, task, rows))
        return
    with staged_file(output.resolve()) as path, path.open("w", encoding="utf-8") as file:
        file.writelines(_lines(predictor, task, rows))


def _lines(predictor: Predictor, task: Task, rows: InputRows) -> Iterator[str]:
    as_number = format_of(task).number_reader()
    yield "id , prediction\n"
    effect = "get a mere guess, as the format has no empty answer"
    for cells, logits, _ in rows.computed(predictor, partial(predictor.logits, task.name), task.output.size, effect):
        name = as_text(cells[rows.id_column or 0]).strip()
        if set(name) & set(',;"\t\r\n'):
            raise MinBertError(f"The id {name!r:.60} cannot be written to a leaderboard file, which has no quoting.")
        yield f"{spreadsheet_text(name)} , {as_number(logits)!s}\n"
