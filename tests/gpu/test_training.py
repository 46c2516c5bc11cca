"""Whole runs on a GPU, against the same runs on the CPU."""

import json

import pytest
import torch
from support import tickets
from support.combinations import CASES, overrides_for
from support.steps import gradient_of_step
from support.workers import fresh_python

from minbert_hf import MinBertError, Recipe, train
from minbert_hf.training.state import State

TOLERANCES = {"fp32": 0.002, "auto": 0.05, "fp16": 0.15}  # fp16 skips steps until its scale fits
EVERY_OBJECTIVE = "objectives={r: {loss: ranking}, c: {loss: cosent}, s: {loss: simcse}, m: {loss: mlm}}"


@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
@pytest.mark.parametrize("case", CASES, ids="+".join)
def test_a_run_that_is_stopped_and_continued_follows_the_cpu(case, precision, recipe_file, models, stopping, tmp_path):
    overrides = [*overrides_for(case, models["roberta"], tmp_path), "dropout=0", "optimizer.lr=1e-3"]
    expected = train(Recipe.load(recipe_file, overrides), tmp_path / "cpu", device="cpu")
    recipe = Recipe.load(recipe_file, [*overrides, f"precision={precision}"])
    with stopping(expected.steps * 2 // 3):
        train(recipe, tmp_path / "gpu")
    found = train(recipe, tmp_path / "gpu")
    tolerance = TOLERANCES[precision]
    assert found.history[-1].losses == pytest.approx(expected.history[-1].losses, rel=tolerance, abs=tolerance / 10)


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_every_kind_of_task_is_learnt(backbone, precision, tmp_path):
    settings = {"epochs": 12, "freeze": "nothing", "dropout": 0.02, "optimizer": {"lr": 1e-2}, "precision": precision}
    recipe = Recipe.load(tickets.save_recipe(tmp_path, backbone, 160, **settings))
    on_cpu = train(recipe.model_copy(update={"precision": "fp32"}), tmp_path / "cpu", device="cpu")
    assert train(recipe, tmp_path / "gpu").overall > on_cpu.overall - 0.15 > 0.4


@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
def test_every_family_trains_as_on_the_cpu(any_backbone, precision, tmp_path):
    path = tickets.save_recipe(tmp_path, any_backbone, 40, epochs=2, dropout=0, optimizer={"lr": 1e-3})
    expected = train(Recipe.load(path, ["precision=fp32"]), tmp_path / "cpu", device="cpu")
    found = train(Recipe.load(path, [f"precision={precision}"]), tmp_path / "gpu")
    tolerance = TOLERANCES[precision]
    assert found.history[-1].losses == pytest.approx(expected.history[-1].losses, rel=tolerance, abs=tolerance / 10)


@pytest.mark.parametrize("option", ["compile=true", "activation_checkpointing=true", "tokens_at_once=50"])
def test_ways_of_saving_time_and_memory_keep_the_gradient(setup, option):
    def third_gradient(*overrides):
        stepper = setup("precision=auto", "freeze=nothing", "batch_size=24", *overrides)
        gradients = [gradient_of_step(stepper) for _ in range(3)][-1]  # plain, recorded and replayed
        return torch.cat([gradient.flatten() for gradient in gradients.values()])

    expected = third_gradient()
    assert (third_gradient(option) - expected).norm() < 0.05 * expected.norm()


def test_a_part_is_recomputed_with_the_dropout_that_it_had(setup):
    stepper, outputs = setup("precision=auto", "dropout=0.3", "tokens_at_once=40"), []
    stepper.model.bert.encoder.layer[0].register_forward_hook(lambda *call: outputs.append(call[2].detach()))
    gradient_of_step(stepper)
    parts = len(outputs) // 2
    assert parts > 0
    torch.testing.assert_close(outputs[:parts], outputs[:parts:-1], atol=0, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
def test_a_step_never_waits_for_the_gpu(setup, precision):
    stepper = setup(EVERY_OBJECTIVE, "sampling=mixed", "dropout=0.1", f"precision={precision}")
    for _ in range(2):  # the first makes the optimiser's state, and the second records a graph
        stepper(State())
    torch.cuda.set_sync_debug_mode("error")
    try:
        stepper(state := State())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    stepper.settle()
    assert state.recent.totals


def test_running_out_of_memory_ends_with_advice(fit):
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(1 / total)
    try:
        with pytest.raises(MinBertError, match=r"out of memory.*tokens_at_once"):
            fit("objectives.m={loss: mlm}", "batch_size=20000", "epochs=500")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("launch", ["alone", "accelerate"])
def test_the_command_trains_on_every_gpu_and_says_so(recipe_file, tmp_path, launch, request):
    command = ["-c", "from minbert_hf.cli import main; main()", "train"]
    if launch == "accelerate":
        script = request.config.rootpath / "training_scripts/train.py"
        command = ["-m", "accelerate.commands.launch", "--num_processes", torch.cuda.device_count(), script]
    overrides = ["epochs=20", "dropout=0", "optimizer.lr=1e-2", "freeze=nothing", "precision=auto"]
    result = fresh_python(*command, recipe_file, "--output", tmp_path / "run", *overrides)
    assert f"{torch.cuda.get_device_name()}, in " in result.stderr
    assert json.loads((tmp_path / "run/metrics.json").read_text())["tasks"]["sentiment"]["accuracy"] > 0.9
