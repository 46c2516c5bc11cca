"""The same model from any number of processes, and their failures. All processes are real."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from accelerate import Accelerator
from support import tiny
from support.runs import OBJECTIVES, STEP, assert_same_run
from support.workers import free_port, fresh_python, run_training

from minbert_hf import MinBertError
from minbert_hf.evaluation.record import RunRecord

SCRIPTS = Path(__file__).parents[2] / "training_scripts"

SETTINGS = {
    "plain": [],
    "a task with fewer rows than processes": ["tasks.paraphrase.train=two.csv", "epochs=2"],
    "frozen encoder": ["freeze=encoder", "tasks.paraphrase.encoding=siamese"],
    "gradient accumulation": ["gradient_accumulation=3", "sampling=annealed", "freeze=nothing"],
    "every objective": [OBJECTIVES, "objectives.s={loss: simcse, rows: 30}", "loss_weights=balanced", "sampling=mixed"],
    "pcgrad": ["optimizer.pcgrad=true", "sampling=mixed", OBJECTIVES, "distillation.teacher=TEACHER"],
}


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


def test_unconnected_processes_are_refused(fit, tmp_path, monkeypatch):
    Accelerator()  # as where Accelerate finds no way to connect them, and starts alone
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(MinBertError, match="not connected"):
        fit()
    assert not (tmp_path / "run").exists()


def test_a_mistake_ends_all_processes_with_one_message(recipe_file, tmp_path):
    codes, logs = run_training(recipe_file, tmp_path / "run", "tasks.sentiment.train=absent.csv", processes=2)
    assert codes == [1, 1]
    assert [log.count("absent.csv does not exist") for log in logs] == [1, 0]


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
    assert "Error on rank 1: The device ran out of memory." in results[1].stderr
    assert [(result.returncode != 0, result.stdout) for result in results] == [(True, "")] * 2
