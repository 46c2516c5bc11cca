"""Recipes that extend each other, overrides, and YAML's limits."""

from pathlib import Path

import pytest

from minbert_hf import MinBertError, Recipe


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def test_a_recipe_extends_another_and_overrides_come_last(tmp_path, monkeypatch):
    write(
        tmp_path / "parent/a.yaml",
        "seed: 1\noptimizer: {lr: 1e-4, warmup: 0.2}\ntasks: {t: {train: t.csv, dev: d.csv}}",
    )
    child = write(tmp_path / "child/b.yaml", "extends: ../parent/a.yaml\nseed: 2\noptimizer: {lr: 2e-4}")
    monkeypatch.chdir(tmp_path)
    recipe = Recipe.load(child, ["optimizer.lr=3e-4", "tasks.t.train.rows=7", "tasks.t.dev=mine.csv"])
    assert (recipe.seed, recipe.optimizer.lr, recipe.optimizer.warmup) == (2, 3e-4, 0.2)
    assert (recipe.tasks["t"].train.file, recipe.tasks["t"].train.rows) == (tmp_path / "parent/t.csv", 7)
    assert recipe.tasks["t"].dev.file == tmp_path / "mine.csv"


def test_a_new_budget_or_file_replaces_the_inherited_one():
    train = Recipe.load("base", {"tasks.paraphrase.train.epochs": 1}).tasks["paraphrase"].train
    assert (train.epochs, train.rows, train.hub) == (1, None, "nyu-mll/glue")
    train = Recipe.load("base", ["tasks.paraphrase.train.file=/x.csv"]).tasks["paraphrase"].train
    assert (train.file, train.hub, train.credit) == (Path("/x.csv"), None, None)


def test_epochs_replace_the_inherited_budgets_of_all_sources():
    recipe = Recipe.load("base", ["epochs=1", "tasks.paraphrase.train.rows=500"])
    budgets = [*(task.train for task in recipe.tasks.values()), recipe.objectives["embeddings"]]
    assert [(budget.epochs, budget.rows) for budget in budgets] == [
        (None, None),
        (None, 500),
        (None, None),
        (None, None),
    ]


def test_simcse_gets_back_the_dropout_that_a_parent_turned_off(tmp_path):
    simcse, resolved = "objectives.views={loss: simcse}", tmp_path / "recipe.yaml"
    resolved.write_text(Recipe.load("base").to_yaml())  # as a run's folder has it, with `dropout: 0.0`
    for parent in ("base", resolved):
        rates = [Recipe.load(parent, overrides).dropout for overrides in ([], [simcse], [simcse, "dropout=0.2"])]
        assert rates == [0, None, 0.2]


def test_null_removes_an_inherited_task():
    assert list(Recipe.load("base", ["tasks.paraphrase=null"]).tasks) == ["sentiment", "similarity"]


def test_labels_stay_as_written(tmp_path):
    path = write(tmp_path / "r.yaml", "\ufefftasks:\r\n  2024: {train: t.csv, labels: [no, yes, 007, 1.50, None]}\r\n")
    assert Recipe.load(path).tasks["2024"].labels == ["no", "yes", "007", "1.50", "None"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: r.yaml", "extends itself"),
        ("extends: bsae", "Did you mean 'base'"),
        ("extends: base\nseed: 1\nseed: 2", r"'seed' is given twice \(line 3\)"),
        ("- a list", "key: value"),
        ("seed: 1", "tasks: Field required"),
    ],
)
def test_a_broken_file_is_named(tmp_path, text, message):
    with pytest.raises(MinBertError, match=message):
        Recipe.load(write(tmp_path / "r.yaml", text))


@pytest.mark.parametrize("name", ["file", "hub", "dataset", "course_file", "rows", "epochs", "push", "train"])
def test_a_name_that_is_also_a_key_replaces_nothing(tmp_path, name):
    parent = "tasks: {rows: {train: r.csv}, t: {train: t.csv, extra: {x: x.csv}, class_weights: {a: 2}}}"
    write(tmp_path / "a.yaml", parent)
    child = f"tasks: {{{name}: {{train: n.csv}}, t: {{extra: {{{name}: n.csv}}, class_weights: {{{name}: 3}}}}}}"
    recipe = Recipe.load(write(tmp_path / "b.yaml", f"extends: a.yaml\n{child}"))
    assert set(recipe.tasks) == {"rows", "t", name}
    assert list(recipe.tasks["t"].extra) == ["x", name]
    assert recipe.tasks["t"].class_weights == {"a": 2, name: 3}
    assert list(Recipe.load("base", [f"tasks.{name}.train=n.csv"]).tasks)[2:] == ["similarity", name]


def doubling(form):
    lines = [f"  a{n}: &a{n} {form.replace('X', f'*a{n - 1}')}" for n in range(1, 12)]
    return "\n".join(["tasks: {t: {train: t.csv}}", "notes:", "  a0: &a0 {x: 1}", *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tasks: &loop\n  t: *loop", "refers to itself"),
        ("trackers: &loop [*loop]", "refers to itself"),
        (doubling("[X, X, X, X]"), "over the limit of 200,000 values"),
        (doubling("{<<: [X, X, X, X]}"), "over the limit of 200,000 values|nested over"),
        ("notes: " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("notes: " + "x" * 1_000_000, "over the limit of 1,000,000 bytes"),
        ("seed: !!int many", "not valid YAML"),
    ],
    ids=["mapping", "list", "aliases", "merges", "deep", "long", "tag"],
)
def test_yaml_that_would_grow_without_bound_is_refused(tmp_path, text, message):
    with pytest.raises(MinBertError, match=message):
        Recipe.load(write(tmp_path / "r.yaml", text))
