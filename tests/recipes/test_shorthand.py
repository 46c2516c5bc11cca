import pytest

from minbert_hf import MinBertError, Recipe

RECIPE = """
train: {file: rows.csv, columns: {text: body}}
dev: dev.csv
tasks:
  queue:
  urgent: {train: {columns: {label: Priority}}, dev: null}
  other: {train: own.csv}
"""


def test_a_recipes_sources_go_to_the_tasks_that_name_none(tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    recipe = Recipe.load(tmp_path / "recipe.yaml")
    sources = {name: task.train for name, task in recipe.tasks.items()}
    assert [source.file for source in sources.values()] == [
        tmp_path / name for name in ("rows.csv", "rows.csv", "own.csv")
    ]
    assert [(source.columns.text, source.columns.label) for source in sources.values()] == [
        ("body", "queue"),
        ("body", "Priority"),
        (None, None),
    ]
    assert [task.dev and task.dev.file.name for task in recipe.tasks.values()] == ["dev.csv", None, "dev.csv"]
    (tmp_path / "resolved.yaml").write_text(recipe.to_yaml())
    assert Recipe.load(tmp_path / "resolved.yaml").tasks == recipe.tasks


def test_overrides_change_a_list_of_tasks_and_the_shared_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recipe.yaml").write_text("train: rows.csv\ntasks: [a, b, c]")
    tasks = Recipe.load("recipe.yaml", ["tasks.a.kind=multilabel", "tasks.c=null", "train.sheet=New"]).tasks
    assert [(name, task.kind, task.train.sheet) for name, task in tasks.items()] == [
        ("a", "multilabel", "New"),
        ("b", None, "New"),
    ]
    with pytest.raises(MinBertError, match="every task does"):
        Recipe.load("recipe.yaml", [f"tasks.{name}.train=own.csv" for name in "abc"])
