"""Learning rates by depth and by step, and gradual freezing."""

from types import SimpleNamespace

import pytest
import torch

from minbert_hf import Recipe
from minbert_hf.training.optimizer import default_lr, lr_factor
from minbert_hf.training.preparation.prepare import prepare
from minbert_hf.training.processes import Processes
from minbert_hf.training.state import State
from minbert_hf.training.step import Stepper

CPU = torch.device("cpu")


def test_layers_freeze_from_the_bottom_at_the_end_of_their_own_schedule(recipe_file, tmp_path):
    overrides = ["gradual_freeze=0.5", "freeze=nothing", "optimizer={lr: 0.01, warmup: 0, layer_decay: 1}"]
    recipe, processes = Recipe.load(recipe_file, overrides), Processes([], tmp_path)
    stepper, state = Stepper(prepare(recipe, CPU), processes), State()
    names = ["embeddings.LayerNorm.bias", "encoder.layer.0.output.dense.bias", "encoder.layer.1.output.dense.bias"]
    watched = [stepper.model.bert.get_parameter(name) for name in names]
    groups = [
        next(one for one in stepper.optimizer.param_groups if any(p is w for p in one["params"])) for w in watched
    ]
    assert len(stepper.plan) == 18
    for step in range(18):
        before = [weights.clone() for weights in watched]
        stepper(state)
        for weights, old, group, steps in zip(watched, before, groups, (9, 9, 18), strict=True):
            assert (not torch.equal(weights, old)) == weights.requires_grad == (step < steps)
            assert step >= steps or group["lr"] == pytest.approx(0.01 * (1 - step / steps))


def test_layer_wise_rate_decay(setup):
    optimizer = setup("optimizer={lr: 1.5e-5, head_lr: 1e-3, layer_decay: 0.95}", "freeze=nothing").optimizer
    assert optimizer.defaults["fused"]
    for group in optimizer.param_groups:
        for name, parameter in zip(group["param_names"], group["params"], strict=True):
            depth = 2 if ".embeddings." in name else 1 if ".layer.0." in name else 0
            assert group["peak_lr"] == pytest.approx(1e-3 if ".heads." in name else 1.5e-5 * 0.95**depth)
            assert group["weight_decay"] == (0.01 if parameter.ndim > 1 else 0)


@pytest.mark.parametrize(
    ("schedule", "after"),
    [("linear", [1, 0.75, 0.5, 0.25]), ("cosine", [1, 0.8536, 0.5, 0.1464]), ("constant", [1] * 4)],
)
def test_warm_up_and_decay(schedule, after):
    spec = Recipe.load("base", ["optimizer.warmup=0.34", f"optimizer.schedule={schedule}"]).optimizer
    assert [lr_factor(step, 6, spec) for step in range(6)] == pytest.approx([0.5, 1, *after], abs=1e-4)


@pytest.mark.parametrize(
    ("family", "width", "usual", "short"),
    [
        ("bert", 384, 1.6e-4, 1.6e-4),
        ("bert", 768, 4e-5, 1e-4),
        ("roberta", 1024, 2.25e-5, 5.625e-5),
        ("mpnet", 768, 1e-4, 1e-4),
    ],
)
def test_the_default_rate_follows_the_family_the_width_and_the_run(family, width, usual, short):
    config = SimpleNamespace(encoder_type=family, hidden_size=width)
    assert (default_lr(config), default_lr(config, is_short_run=True)) == pytest.approx((usual, short))
