"""The same model from any number of processes, and after any interruption. All processes are real."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import tiny
from support.workers import free_port, fresh_python, run_training

from minbert_hf import MinBertError, Predictor
from minbert_hf.evaluation.record import RunRecord

SCRIPTS = Path(__file__).parents[1] / "training_scripts"
STEP = "minbert_hf.training.step.Stepper._update"
OBJECTIVES = "objectives={e: {loss: cosent}, r: {loss: ranking}, m: {loss: mlm, rows: 40, when: before}}"
SETTINGS = {
    "plain": [],
    "a task with fewer rows than processes": ["tasks.paraphrase.train=two.csv", "epochs=2"],
    "frozen encoder": ["freeze=encoder", "tasks.paraphrase.encoding=siamese"],
    "gradient accumulation": ["gradient_accumulation=3", "sampling=annealed", "freeze=nothing"],
    "every objective": [OBJECTIVES, "objectives.s={loss: simcse, rows: 30}", "loss_weights=balanced", "sampling=mixed"],
    "pcgrad": ["optimizer.pcgrad=true", "sampling=mixed", OBJECTIVES, "distillation.teacher=TEACHER"],
}


def weights(folder):
    return load_file(folder / "model.safetensors")


def numbers(folder):
    record = RunRecord.read(folder)
    final = [value for result in record.results.values() for value in (result.rows, *result.metrics.values())]
    return final + [value for point in record.history for value in (*point.losses.values(), *point.dev.values())]


def assert_same_run(folder, reference):
    torch.testing.assert_close(weights(folder), weights(reference), atol=1e-5, rtol=0)
    assert numbers(folder) == pytest.approx(numbers(reference), abs=1e-4)


@pytest.mark.parametrize("setting", SETTINGS)
def test_one_two_and_three_processes_train_the_same_model(recipe_file, tmp_path, models, setting):
    two_rows = tiny.write_csv(tmp_path / "two.csv", tiny.corpus(2, seed=7)["paraphrase"])
    overrides = [
        o.replace("two.csv", str(two_rows)).replace("TEACHER", str(models["roberta"])) for o in SETTINGS[setting]
    ]
    for count in (1, 2, 3):
        codes, logs = run_training(recipe_file, tmp_path / f"on{count}", "dropout=0", *overrides, processes=count)
        assert codes == [0] * count, logs
        assert logs[0].count("Dev scores") == 1
        assert not any(logs[1:])
        assert_same_run(tmp_path / f"on{count}", tmp_path / "on1")
    results = RunRecord.read(tmp_path / "on3").results
    assert sum(map(sum, results["sentiment"].confusion)) == results["sentiment"].rows == 13


def test_accelerate_launch_runs_the_script(recipe_file, tmp_path, fit):
    launch = ["-m", "accelerate.commands.launch", "--config_file", SCRIPTS / "launch/two-cpu-processes.yaml"]
    script = [SCRIPTS / "train.py", recipe_file, "--output", tmp_path / "launched", "dropout=0"]
    environment = {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo"}
    result = fresh_python(*launch, "--main_process_port", free_port(), *script, environment=environment)
    assert result.stdout.count("Dev scores") == 1
    fit("dropout=0")
    assert_same_run(tmp_path / "launched", tmp_path / "run")


@pytest.mark.parametrize("path", sorted(SCRIPTS.glob("launch/*.yaml")), ids=lambda path: path.stem)
def test_launch_configs_are_valid(path):
    from accelerate.commands.config.config_args import load_config_from_file

    assert load_config_from_file(str(path)).num_processes > 1


def test_unconnected_processes_are_refused(recipe_file, tmp_path):
    codes, logs = run_training(recipe_file, tmp_path / "run", processes=2, connected=False)
    assert codes == [1, 1]
    assert "not connected" in logs[0]
    assert not (tmp_path / "run").exists()


def test_a_mistake_ends_all_processes_with_one_message(recipe_file, tmp_path):
    codes, logs = run_training(recipe_file, tmp_path / "run", "tasks.sentiment.train=absent.csv", processes=2)
    assert codes == [1, 1]
    assert [log.count("absent.csv does not exist") for log in logs] == [1, 0]


def test_ten_kills_end_bit_for_bit_like_an_unbroken_run(recipe_file, tmp_path):
    overrides = [
        "checkpoint.every_steps=4",
        "evaluation.every_steps=5",
        "freeze=nothing",
        "loss_weights=balanced",
        OBJECTIVES,
    ]
    moments = [
        ("os.fsync", 1),  # while the run's record is first written
        (STEP, 2),  # before any checkpoint
        ("minbert_hf.training.checkpoints.save_file", 1),  # a checkpoint is written, but not yet in place
        ("transformers.modeling_utils.safe_save_file", 1),  # the same for the best model
        ("os.replace", 12),  # half of the best model's files are in place
        (STEP, 7),
        ("minbert_hf.evaluation.metrics.task_metrics", 2),  # in the middle of an evaluation
        ("minbert_hf.training.checkpoints.save_file", 3),
        ("minbert_hf.training.validation.Validator.result", 2),  # in the final evaluation
        ("minbert_hf.training.run_folder.RunFolder.finish", 1),  # before the checkpoints are removed
    ]
    broken, had_model = tmp_path / "broken", False
    for moment in moments:
        codes, logs = run_training(recipe_file, broken, *overrides, trap=(0, signal.SIGKILL, *moment))
        assert codes == [-signal.SIGKILL], (moment, logs)
        assert len(list(broken.glob("checkpoints/step-*"))) <= 2
        had_model = had_model or (broken / "model.safetensors").exists()
        assert not had_model or Predictor.from_pretrained(broken).predict("sentiment", ["a film"])
    for folder in (broken, tmp_path / "unbroken"):
        assert run_training(recipe_file, folder, *overrides)[0] == [0]
    for name in ("model.safetensors", "metrics.json"):
        assert (broken / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()
    assert numbers(broken) == numbers(tmp_path / "unbroken")
    assert {path.name for path in broken.iterdir()} == {path.name for path in (tmp_path / "unbroken").iterdir()}


@pytest.mark.parametrize(
    ("number", "moment", "step", "overrides"),
    [
        (signal.SIGTERM, (STEP, 5), 5, ["optimizer.pcgrad=true", "sampling=mixed", "precision=fp16"]),
        (signal.SIGINT, (STEP, 12), 12, ["freeze=encoder"]),
        (signal.SIGTERM, ("minbert_hf.evaluation.metrics.task_metrics", 1), 9, ["distillation.teacher=TEACHER"]),
    ],
)
def test_a_signal_saves_first(recipe_file, tmp_path, model, number, moment, step, overrides):
    overrides = [override.replace("TEACHER", str(model)) for override in overrides]
    codes, logs = run_training(recipe_file, tmp_path / "run", *overrides, trap=(0, number, *moment))
    assert codes == [128 + number], logs
    assert f"Continuing from step {step} " in run_training(recipe_file, tmp_path / "run", *overrides)[1][0]
    run_training(recipe_file, tmp_path / "unbroken", *overrides)
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "unbroken"), atol=0, rtol=0)
    assert numbers(tmp_path / "run") == pytest.approx(numbers(tmp_path / "unbroken"), abs=1e-6)


def test_a_run_stopped_on_two_processes_finishes_on_one(recipe_file, tmp_path):
    codes, logs = run_training(
        recipe_file, tmp_path / "run", "dropout=0", processes=2, trap=(1, signal.SIGTERM, STEP, 11)
    )
    assert codes == [128 + signal.SIGTERM] * 2, logs
    assert "Continuing from step 11 " in run_training(recipe_file, tmp_path / "run", "dropout=0")[1][0]
    run_training(recipe_file, tmp_path / "unbroken", "dropout=0")
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
    assert json.loads((tmp_path / "run/metrics.json").read_text())["tasks"]["sentiment"]["rows"] == 13


@pytest.mark.parametrize("error", [MinBertError("the device is full"), OSError("the device is full")], ids=repr)
def test_an_error_on_another_rank_is_shown_with_its_rank(recipe_file, tmp_path, error):
    codes, logs = run_training(recipe_file, tmp_path / "run", processes=2, trap=(1, error, STEP, 2))
    assert codes == [1, 1]
    assert "Error on rank 1: the device is full" in logs[1]


FAILING_RANK = """
import os, sys, torch
from minbert_hf.cli import main
from minbert_hf.training.step import Stepper

def wait_as_nccl_does(*_):
    print("waiting for the other ranks", flush=True)

def fail(*_):
    raise torch.OutOfMemoryError

torch.distributed.destroy_process_group = wait_as_nccl_does
if os.environ["RANK"] == "1":
    Stepper.__call__ = fail
main(sys.argv[1:])
"""


def test_a_rank_that_fails_does_not_wait_for_the_others(recipe_file, tmp_path):
    shared = {
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "GLOO_SOCKET_IFNAME": "lo",
    }

    def run(rank):
        environment = shared | {"RANK": rank, "LOCAL_RANK": rank}
        arguments = ["train", recipe_file, "--output", tmp_path / "run"]
        return fresh_python("-c", FAILING_RANK, *arguments, environment=environment, check=False)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, "01"))
    assert "OutOfMemoryError" in results[1].stderr
    assert [(result.returncode != 0, result.stdout) for result in results] == [(True, "")] * 2
