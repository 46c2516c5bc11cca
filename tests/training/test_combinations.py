"""Faults sit where two features meet, so every pair of training features is trained together."""

from collections import defaultdict

import pytest
import torch
from safetensors.torch import load_file
from support.combinations import CASES, overrides_for
from support.workers import run_training

from minbert_hf import Recipe, train
from minbert_hf.training.objectives.distillation import TeacherTargets
from minbert_hf.training.step import Stepper


@pytest.fixture
def overrides(case, models, tmp_path):
    return overrides_for(case, models["roberta"], tmp_path)


def has_gradient(loss, inputs):
    gradients = torch.autograd.grad(loss, inputs, retain_graph=True, materialize_grads=True)
    return any(gradient.abs().max() > 0 for gradient in gradients)


@pytest.fixture
def gradients(monkeypatch):
    """By the name of a loss: for each of its batches, whether it gave a gradient."""
    found, weight, taught = defaultdict(list), Stepper._weight, TeacherTargets.losses

    def note_batch(self, term, *others):
        trained = [parameter for parameter in self.parameters if parameter.requires_grad]
        found[term.loss.name].append(has_gradient(term.value, trained))
        return weight(self, term, *others)

    def note_teacher(self, task, logits, *others):
        losses = taught(self, task, logits, *others)
        found[f"teacher of {task.name}"].append(has_gradient(losses.sum(), [logits]))
        return losses

    monkeypatch.setattr(Stepper, "_weight", note_batch)
    monkeypatch.setattr(TeacherTargets, "losses", note_teacher)
    return found


@pytest.mark.parametrize("case", CASES, ids="+".join)
def test_every_loss_gives_a_gradient_and_a_stop_changes_nothing(recipe_file, overrides, gradients, stopping, tmp_path):
    recipe = Recipe.load(recipe_file, overrides)
    unbroken = train(recipe, tmp_path / "unbroken")
    taught = [f"teacher of {task}" for task in recipe.distillation.tasks] if recipe.distillation else []
    named = [*recipe.tasks, *recipe.objectives, *taught]
    assert {name: set(batches) for name, batches in gradients.items()} == {name: {True} for name in named}

    with stopping(unbroken.steps * 2 // 3):
        train(recipe, tmp_path / "stopped")
    continued = train(recipe, tmp_path / "stopped")
    assert (continued.history, continued.results) == (unbroken.history, unbroken.results)
    weights = [(tmp_path / name / "model.safetensors").read_bytes() for name in ("unbroken", "stopped")]
    assert weights[0] == weights[1]


@pytest.mark.parametrize("case", CASES[:5], ids="+".join)
def test_two_processes_equal_one(recipe_file, overrides, tmp_path):
    for count in (1, 2):
        codes, logs = run_training(
            recipe_file, tmp_path / f"on{count}", *overrides, "dropout=0", processes=count, maps_all_arrays=count > 1
        )
        assert codes == [0] * count, logs
    one, two = (load_file(tmp_path / f"on{count}/model.safetensors") for count in (1, 2))
    torch.testing.assert_close(two, one, atol=1e-5, rtol=0)
