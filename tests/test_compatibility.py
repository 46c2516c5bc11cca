"""What users stored opens whole. A folder under `stored/` is never changed; a new format gets a new one."""

import dataclasses
import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from packaging.requirements import Requirement
from safetensors.torch import load_file
from support import tiny
from transformers import AutoModel

from minbert_hf import MinBertError, Predictor, Recipe, Task, train
from minbert_hf.training import plan
from minbert_hf.training.folder.checkpoints import Checkpoint
from minbert_hf.training.step import Stepper
from minbert_hf.training.validation import Validator

STORED = sorted(Path(__file__).with_name("stored").glob("format-?"))


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return json.loads(Path("expected.json").read_text())


def assert_answers(folder, expected, inputs, tolerance):
    predictor = Predictor.from_pretrained(folder, device="cpu")
    assert list(predictor.tasks) == list(expected)
    for name, task in predictor.tasks.items():
        rows = inputs if task.pair else [first for first, _ in inputs]
        assert predictor.logits(name, rows) == pytest.approx(np.array(expected[name]), abs=tolerance)


def test_a_stored_model_gives_its_old_answers(stored):
    assert_answers("run", stored["stopped"], stored["inputs"], 1e-5)


def test_a_stored_onnx_export_gives_its_old_answers():
    folder = Path(__file__).with_name("stored") / "onnx-1"
    expected = json.loads((folder / "expected.json").read_text())
    assert_answers(folder / "int8", expected["answers"], expected["inputs"], 5e-3)  # CPUs may round a level apart


def test_a_stored_recipe_and_checkpoint_continue_to_the_old_result(stored, caplog, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # as on the CPU that stored it, which had no bf16
    caplog.set_level("INFO", "minbert_hf")
    train(Recipe.load("run/recipe.yaml"), "run")
    assert "Continuing from step 6 " in caplog.text
    assert "another plan" not in caplog.text
    assert_answers("run", stored["finished"], stored["inputs"], 1e-3)


@pytest.fixture
def project(tmp_path, monkeypatch, caplog):
    """It was stored in another place. It has a teacher, CoSENT under `mixed`, and two tasks on one table."""
    caplog.set_level("INFO", "minbert_hf")
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("stored") / "format-1-shared-table", tmp_path / "moved"))
    return json.loads(Path("expected.json").read_text())


def test_a_run_with_a_faulty_plan_keeps_its_answers(project):
    assert_answers("run", project["stopped"], project["inputs"], 1e-5)


def test_a_run_with_a_faulty_plan_goes_on_from_its_state_with_the_right_one(project, caplog, monkeypatch, stopping):
    stored, starts, call = load_file("run/checkpoints/step-000000012.safetensors"), [], Stepper.__call__
    stored = {name: tensor.clone() for name, tensor in stored.items()}

    def note_start(self, state):
        tensors = Checkpoint.of(state, self.network, self.optimizer).tensors
        starts.append({name: tensor.clone() for name, tensor in tensors.items()})
        call(self, state)

    monkeypatch.setattr(Stepper, "__call__", note_start)
    shutil.copytree("run", "twice")
    record = train(Recipe.load("recipe.yaml"), "run")
    torch.testing.assert_close(starts[0], stored, atol=0, rtol=0)
    assert "goes on with the right plan" in caplog.text
    assert "Continuing from step 12 " in caplog.text
    assert [record.sources[f"{name}.train"].rows for name in ("mood", "animal")] == [72, 72]
    assert record.format == 2

    with stopping(20):
        train(Recipe.load("recipe.yaml"), "twice")
    train(Recipe.load("recipe.yaml"), "twice")
    assert Path("twice/model.safetensors").read_bytes() == Path("run/model.safetensors").read_bytes()


def test_a_continued_run_is_never_scored_on_rows_that_it_trained_on(project, monkeypatch):
    scored, result = {}, Validator._result
    monkeypatch.setattr(
        Validator, "_result", lambda *a: scored.update({a[1]: a[2].examples.line_numbers.tolist()}) or result(*a)
    )
    train(Recipe.load("recipe.yaml"), "run")
    assert [len(lines) for lines in scored.values()] == [8, 8, 4]
    for name, lines in scored.items():
        assert not set(lines) & set(project["training_lines"][name])


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("reviews.csv", ",good,", ",great,", r"classes of mood lost \['good'\] and gained \['great'\]"),
        ("pairs.csv", "cat", "dog", r"similarity\.train \(pairs\.csv\) changed"),
        ("teacher/tokenizer_config.json", '"model_max_length": 32', '"model_max_length": 16', "the teacher changed"),
    ],
)
def test_a_stored_run_on_changed_data_is_refused(project, file, old, new, message):
    Path(file).write_text(Path(file).read_text().replace(old, new))
    with pytest.raises(MinBertError, match=message):
        train(Recipe.load("recipe.yaml"), "run")


def test_a_finished_stored_run_stays_as_it_is_and_knows_its_rows(project, minbert):
    before = tiny.contents(Path("finished"))
    overrides = ["epochs=0.5", "evaluation.times=1", "tasks.animal=null"]
    assert minbert("train", "recipe.yaml", "--output", "finished", *overrides).code == 0
    assert tiny.contents(Path("finished")).items() - before.items() <= {(".lock", b"")}

    def seen(model):
        return json.loads(minbert("evaluate", model, "pairs.csv", "--task", "similarity", "--json").out)["seen"]

    train(Recipe(backbone="finished", tasks={"animal": {"train": "reviews.csv"}}, epochs=1), "later")
    assert seen("finished") == seen("later") == 36


def test_what_a_later_release_stored_gets_a_clear_message(model, fit, tmp_path):
    later = tiny.with_config(model, tmp_path / "later", format=3, tasks=[{"name": "t", "shape": "new"}])
    for load in (Predictor.from_pretrained, AutoModel.from_pretrained):
        with pytest.raises(MinBertError, match=r"has format 3.*Upgrade minbert-hf"):
            load(later)
    with pytest.raises(MinBertError, match="unknown field 'shape'"):
        Predictor.from_pretrained(tiny.with_config(later, tmp_path / "field", format=2))
    tiny.with_config(model, tmp_path / "run", "run.json", format=3, steps="another shape")
    for overwrite in (False, True):
        with pytest.raises(MinBertError, match=r"has format 3.*Upgrade minbert-hf"):
            fit(overwrite=overwrite)


def test_a_new_task_field_leaves_a_teachers_digest_alone(fit, model, stopping, monkeypatch):
    with stopping(3):
        fit(f"distillation.teacher={model}")
    wider = dataclasses.make_dataclass("Task", [("new", int, 0)], bases=(Task,), frozen=True)
    monkeypatch.setattr(Task, "__dataclass_fields__", wider.__dataclass_fields__)
    monkeypatch.setattr(Task, "__init__", wider.__init__)
    assert fit(f"distillation.teacher={model}").finished


def test_a_changed_plan_is_noticed(fit, stopping, monkeypatch, caplog):
    with stopping(3):
        fit()
    shuffle = plan._shuffled_epochs
    monkeypatch.setattr(plan, "_shuffled_epochs", lambda *arguments: shuffle(*arguments)[::-1])
    fit()
    assert "started under another plan" in caplog.text


@pytest.mark.parametrize(("library", "version"), [("typer", "0.18.0"), ("jinja2", "3.1.1")])
def test_a_version_that_is_known_to_fail_is_not_admitted(request, library, version):
    project = tomllib.loads((request.config.rootpath / "pyproject.toml").read_text())["project"]
    (admitted,) = (one.specifier for one in map(Requirement, project["dependencies"]) if one.name == library)
    assert version not in admitted


@pytest.mark.parametrize("saved_a_model", [True, False])
def test_a_stored_run_refuses_another_backbone_of_the_same_name(project, saved_a_model):
    if not saved_a_model:
        Path("run/config.json").unlink()
    before = tiny.contents(Path("run"))
    shutil.rmtree("backbone")
    tiny.save_backbone(Path("backbone"), "roberta" if saved_a_model else "bert")
    with pytest.raises(MinBertError, match="the backbone changed"):
        train(Recipe.load("recipe.yaml"), "run")
    assert tiny.contents(Path("run")) == before
