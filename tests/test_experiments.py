"""The papers' recipes and the command that runs them."""

import runpy
from pathlib import Path

import pytest
import yaml
from support import tiny

from minbert_hf import Recipe, train
from minbert_hf.evaluation.record import RunRecord

SCRIPTS = Path(__file__).parents[1] / "training_scripts"
EXPERIMENTS = yaml.safe_load((SCRIPTS / "experiments.yaml").read_text())


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(SCRIPTS / "compare.py")


@pytest.mark.parametrize(
    ("number", "expected"),
    list(
        enumerate(
            [
                *("", "cosine decay", "simcse", "sick", "mlp3", "weights", "cosine decay mlp2"),
                *("cosine decay simcse mlp2 weights", "cosine decay simcse mlp2 weights less-sst"),
                "cosine decay sick mlp1 weights",
            ],
            start=1,
        )
    ),
)
def test_each_model_has_the_techniques_of_the_papers_table(number, expected):
    recipe = Recipe.load(SCRIPTS / f"recipes/downstream-tasks/model-{number}.yaml")
    deep_heads = sum(task.head == "mlp" for task in recipe.tasks.values())
    found = {
        "cosine": recipe.tasks["similarity"].head == "cosine",
        "decay": (recipe.optimizer.lr, recipe.optimizer.layer_decay) == (1.5e-5, 0.95),
        "simcse": "simcse" in recipe.objectives,
        "sick": "sick" in recipe.tasks["similarity"].extra,
        f"mlp{deep_heads}": deep_heads,
        "weights": recipe.loss_weights == "balanced",
        "less-sst": recipe.tasks["sentiment"].weight < 1,
    }
    assert [name for name, used in found.items() if used] == expected.split()
    assert found["decay"] or (recipe.optimizer.lr, recipe.optimizer.layer_decay) == (1e-5, 1)


def test_one_command_runs_every_recipe_and_continues(script, course_folder, backbones, tmp_path):
    listed = {experiment["recipe"] for experiment in EXPERIMENTS.values()}
    assert listed == {
        "course",
        *(path.relative_to(SCRIPTS / "recipes").as_posix() for path in SCRIPTS.glob("recipes/*/*")),
    }
    output, overrides = tmp_path / "out", [f"backbone={backbones['bert']}", "tokens=1200", "evaluation.times=1"]
    script["compare"](output, course_folder, overrides, ["model-2"])
    written = (output / "model-2.0/model.safetensors").stat().st_mtime_ns
    script["compare"](output, course_folder, overrides)

    assert (output / "model-2.0/model.safetensors").stat().st_mtime_ns == written
    rows = [line.split(" | ") for line in (output / "table.md").read_text().splitlines()[2:]]
    assert [row[0].removeprefix("| ") for row in rows] == list(EXPERIMENTS)
    assert float(rows[1][3]) == pytest.approx(RunRecord.read(output / "model-2.0").overall, abs=1e-3)
    assert "±" in rows[0][3]
    assert all(RunRecord.read(run).history[-1].tokens == pytest.approx(1200, rel=0.1) for run in output.glob("*.?"))
    sources = RunRecord.read(output / "lessons-final.0").sources
    assert [name.rpartition(".")[2] for name in sources if "extra" in name] == [
        "cfimdb",
        "mrpc",
        "stackexchange",
        "sick",
    ]
    assert (output / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("score", "finding"), [(0.54, "+0.040 against base: inconclusive"), (0.56, "higher"), (0.44, "lower")]
)
def test_a_change_within_the_noise_is_inconclusive(script, score, finding):
    # With a deviation of 0.01 between three seeds, the margin is 4.30 * 0.01 * sqrt(1 + 1/3) = 0.0497.
    base = script["Experiment"]("base", "", "", seeds=3, scores=[[0.49], [0.50], [0.51]])
    assert script["verdict"](script["Experiment"]("new", "", "", scores=[[score]]), base, base.means).endswith(finding)


def test_a_run_is_collected_with_its_test_predictions_and_no_local_path(course_folder, backbones, tmp_path):
    for name in ("ids-sst", "quora", "sts"):
        columns = ["sentence"] if name == "ids-sst" else ["sentence1", "sentence2"]
        rows = [[f"row{number}", *[noun] * len(columns)] for number, noun in enumerate(tiny.NOUNS[:3])]
        tiny.write_csv(course_folder / f"{name}-test-student.csv", [["id", *columns], *rows], delimiter="\t")
    train(Recipe.load("base", [f"backbone={backbones['bert']}", "tokens=600"], course_folder), tmp_path / "run")
    runpy.run_path(SCRIPTS / "collect.py")["collect"](tmp_path / "run", tmp_path / "kept")
    kept = {path.relative_to(tmp_path / "kept").as_posix(): path for path in (tmp_path / "kept").rglob("*.*")}
    predictions = [f"test-predictions/{task}.csv" for task in ("sentiment", "paraphrase", "similarity")]
    assert {name for name in kept if not name.endswith(".png")} == {
        "README.md",
        "metrics.json",
        "recipe.yaml",
        *predictions,
    }
    for name in predictions:
        assert [line.split(" , ")[0] for line in kept[name].read_text().splitlines()] == ["id", "row0", "row1", "row2"]
    assert not any(str(tmp_path.parent).encode() in path.read_bytes() for path in kept.values())
