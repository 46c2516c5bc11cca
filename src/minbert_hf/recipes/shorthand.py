"""The short way to give all tasks one table.

    train: tickets.csv                  tasks:
    tasks: [queue, urgent]       ->       queue: {train: {file: tickets.csv, columns: {label: queue}}}
                                          urgent: {train: {file: tickets.csv, columns: {label: urgent}}}

The values are still raw here, and may have any shape. What is wrong with them is reported later, by the schema.
"""

from typing import Any

from pydantic import BaseModel

from minbert_hf.recipes.sections import Source

ROLES = ("train", "dev", "test")
LOCATION_KEYS = {"file", "hub", "course_file", "dataset"}


def tasks_by_name(tasks: Any) -> Any:
    """`tasks` as a dictionary, if they are one name or a list of names."""
    names = [tasks] if isinstance(tasks, str) else tasks
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        return {name: {} for name in names}
    return tasks


def with_sources_in_tasks(values: dict[str, Any]) -> dict[str, Any]:
    """A recipe's `values`, with its own `train`, `dev` and `test` moved into each task that names none."""
    expanded = {key: value for key, value in values.items() if key not in ROLES}
    tasks = tasks_by_name(values.get("tasks"))
    if not isinstance(tasks, dict):
        return expanded
    tasks = {name: dict(task) if isinstance(task, dict) else task for name, task in tasks.items()}
    for role in ROLES:
        if values.get(role) is not None:
            _share(_fields(Source.expand_shorthand(values[role])), role, tasks)
    return expanded | {"tasks": tasks}


def _share(shared: dict[str, Any], role: str, tasks: dict[str, Any]) -> None:
    readers = {name: task for name, task in tasks.items() if isinstance(task, dict) and _names_no_rows(task, role)}
    if tasks and not readers:
        raise ValueError(f"`{role}` is for the tasks that name none of their own, and every task does.")
    for name, task in readers.items():
        own = task.get(role, {})
        # Among several tasks, a misspelt name must not fall back on a column with a usual name such as `label`.
        may_have_indicators = task.get("kind") == "multilabel" and task.get("labels")
        by_name = {"label": name} if len(readers) > 1 and not may_have_indicators else {}
        columns = _fields(shared.get("columns")) | by_name | _fields(own.get("columns"))
        task[role] = shared | own | {"columns": columns}


def _names_no_rows(task: dict[str, Any], role: str) -> bool:
    """A task may change a part of the shared source, such as its `columns`. `null` means that it has none."""
    own = task.get(role, {})
    return isinstance(own, dict) and own.keys().isdisjoint(LOCATION_KEYS)


def _fields(section: Any) -> dict[str, Any]:
    if isinstance(section, BaseModel):
        return {name: getattr(section, name) for name in section.model_fields_set}
    if section is not None and not isinstance(section, dict):
        raise ValueError(f"`columns` takes lines such as `text: body`, not {section!r:.60}.")
    return section or {}
