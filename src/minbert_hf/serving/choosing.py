"""Which of a model's tasks a table is for."""

from collections.abc import Sequence

from minbert_hf.data.kinds import targets_of
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.sections import Columns
from minbert_hf.tables.columns import ColumnFinder
from minbert_hf.tables.table import Table


def tasks_to_predict(predictor: Predictor, names: Sequence[str] | None, table: Table, columns: Columns) -> list[Task]:
    """The tasks of these `names`; or else all that take the texts or the pairs which the `table` holds."""
    if names:
        return predictor.named_tasks(names)
    pair = predictor.task().pair
    takes_both = any(task.pair != pair for task in predictor.tasks.values())
    if takes_both and table.columns:
        pair = len(ColumnFinder(table, columns).texts(pair=None)) == 2
    return predictor.tasks_that_take(pair)


def tasks_to_score(predictor: Predictor, names: Sequence[str] | None, table: Table, columns: Columns) -> list[Task]:
    """As `tasks_to_predict`. Where there are several, each needs a column of its name, or one for each label.

    Any other label column could be meant for any of them.
    """
    tasks = tasks_to_predict(predictor, names, table, columns)
    if len(tasks) == 1:
        return tasks
    if columns.label:
        raise MinBertError(f"Which task is `columns.label` for? Choose one with `task`: {_listed(tasks)}.")
    finder = ColumnFinder(table, columns)
    labelled = [task for task in tasks if finder.named_after(task.name) or finder.has_all(targets_of(task).indicators)]
    if not labelled or (names and labelled != tasks):
        missing = [task for task in tasks if task not in labelled]
        raise MinBertError(
            f"{table.name} has no column with the name of the task {_listed(missing)}. "
            "To score a column of another name, choose one task with `task`."
        )
    return labelled


def _listed(tasks: Sequence[Task]) -> str:
    return ", ".join(repr(task.name) for task in tasks)
