"""Faults sit where two features meet, so every pair of training features is trained together.

A new feature gets an entry in `FEATURES`, and one in `is_valid` if it rules out another.
"""

import random
from collections import defaultdict
from itertools import combinations

import pytest
import torch
from safetensors.torch import load_file
from support import tickets, tiny
from support.workers import run_training

from minbert_hf import Recipe, train
from minbert_hf.training.objectives.distillation import TeacherTargets
from minbert_hf.training.step import Stepper

OBJECTIVES = ("cosent", "ranking", "simcse", "mlm")
SAMPLINGS = ("proportional", "annealed", "round_robin", "mixed")
FEATURES = {
    **{loss: [f"objectives.{loss}={{loss: {loss}, rows: 40}}"] for loss in OBJECTIVES},
    "teacher": ["distillation={teacher: TEACHER, tasks: [sentiment, similarity]}"],
    "frozen": ["freeze=encoder"],
    "gradual": ["gradual_freeze=0.5"],
    "swapped": ["tasks.paraphrase.swap_pairs=true", "tasks.similarity.swap_pairs=true"],
    "pcgrad": ["optimizer.pcgrad=true"],
    "accumulation": ["gradient_accumulation=2"],
    "shared": [f"tasks.{task}={{train: HOME/shared.csv, dev: null}}" for task in ("sentiment", "animal")],
    "tags_and_spans": ["max_length=24", *(f"tasks.{task}.train=HOME/tickets.jsonl" for task in ("topics", "things"))],
}


def is_valid(case):
    lacks_encoder = "frozen" in case and not case.isdisjoint(OBJECTIVES)
    lacks_second_task = "pcgrad" in case and case.isdisjoint({"mixed", "accumulation"})
    return not lacks_encoder and not lacks_second_task


def pairs_in(case):
    """Of features that are on, and of one that is on with one that is off."""
    absent = FEATURES.keys() - case
    return {*combinations(sorted(case), 2), *((feature, f"no {other}") for feature in case for other in absent)}


def covering_cases():
    """Few cases that together hold every pair that any valid case holds."""
    subsets = [subset for size in range(len(FEATURES) + 1) for subset in combinations(FEATURES, size)]
    cases = [{sampling, *subset} for sampling in SAMPLINGS for subset in subsets]
    candidates = [(case, pairs_in(case)) for case in cases if is_valid(case)]
    random.Random(0).shuffle(candidates)
    uncovered, chosen = set().union(*(pairs for _, pairs in candidates)), []
    while uncovered:
        case, pairs = max(candidates, key=lambda candidate: len(candidate[1] & uncovered))
        chosen.append(sorted(case))
        uncovered -= pairs
    return chosen


CASES = covering_cases()


@pytest.fixture
def overrides(case, models, tmp_path):
    rows = [[text, mood, "cat" in text] for text, mood in tiny.corpus(60, seed=8)["sentiment"][1:]]
    tiny.write_csv(tmp_path / "shared.csv", [["text", "sentiment", "animal"], *rows])
    tickets.write_lines(tmp_path / "tickets.jsonl", tickets.with_gaps(tickets.rows(40, seed=3, most_words=30)))
    chosen = [override for feature in case for override in FEATURES.get(feature, [f"sampling={feature}"])]
    return [one.replace("TEACHER", str(models["roberta"])).replace("HOME", str(tmp_path)) for one in chosen]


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
        codes, logs = run_training(recipe_file, tmp_path / f"on{count}", *overrides, "dropout=0", processes=count)
        assert codes == [0] * count, logs
    one, two = (load_file(tmp_path / f"on{count}/model.safetensors") for count in (1, 2))
    torch.testing.assert_close(two, one, atol=1e-5, rtol=0)
