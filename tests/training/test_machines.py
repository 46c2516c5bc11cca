"""A launch on two machines, which are network namespaces. Neither can see the other's folder or cache."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import tiny
from support.runs import assert_same_run

from minbert_hf import Recipe, train

CONFIG = Path(__file__).parents[2] / "training_scripts/launch/two-cpu-processes.yaml"
ADDRESSES = ("192.0.2.1", "192.0.2.2")  # from the block for documentation; each namespace has only this one link
OVERRIDES = ["dropout=0", "checkpoint.every_steps=2"]
PROMPTLY = 30  # seconds

# The usual entry, with every array in a mapped file. At the step in `PAUSE_AT`, it says so and waits for the test.
SCRIPT = """
import os, sys, time
from datetime import timedelta
from pathlib import Path
from minbert_hf.cli import main
from minbert_hf.storage import mapped
from minbert_hf.training import processes
from minbert_hf.training.step import Stepper

def step(self, state, call=Stepper.__call__):
    if state.step == int(os.environ["PAUSE_AT"]):
        Path("paused").touch()
        while Path("paused").exists():
            time.sleep(0.05)
    call(self, state)

Stepper.__call__ = step
mapped.MOST_BYTES_IN_MEMORY = 1
processes.STEP_TIMEOUT = timedelta(seconds=10)
main(["train", *sys.argv[1:]])
"""


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


class Machines:
    def __init__(self, home, backbone):
        self.names = [f"minbert-{os.getpid()}-{rank}" for rank in range(2)]
        self.folders = [home / name for name in ("first", "second")]
        self.launchers = []
        for folder in self.folders:
            folder.mkdir()
            (folder / "train.py").write_text(SCRIPT)
        self.recipe = tiny.save_recipe(self.folders[0], shutil.copytree(backbone, self.folders[0] / "backbone"))
        shutil.copy(self.recipe, self.folders[1])

    def connect(self):
        for name in self.names:
            ip("netns", "add", name)
        ip("-n", self.names[0], "link", "add", "eth0", "type", "veth", "peer", "name", "eth0", "netns", self.names[1])
        for name, address in zip(self.names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/30", "dev", "eth0")
            ip("-n", name, "link", "set", "eth0", "up")
            ip("-n", name, "link", "set", "lo", "up")

    def launch(self, pause_at=-1):
        self.launchers = [self._launcher(rank, pause_at) for rank in range(2)]
        deadline = time.monotonic() + 180
        while pause_at > 0 and not all((folder / "paused").exists() for folder in self.folders):
            assert time.monotonic() < deadline and all(one.poll() is None for one in self.launchers), self.logs()
            time.sleep(0.1)

    def _launcher(self, rank, pause_at):
        folder, other = self.folders[rank], self.folders[1 - rank]
        isolated = ["ip", "netns", "exec", self.names[rank], "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', other]
        launch = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", CONFIG, "--num_machines", 2]
        place = ["--machine_rank", rank, "--main_process_ip", ADDRESSES[0], "--main_process_port", 29500]
        command = [*isolated, *launch, *place, "train.py", self.recipe.name, "--output", "run", *OVERRIDES]
        caches = {"HF_HOME": str(folder / "cache"), "HF_ASSETS_CACHE": str(folder / "cache/assets")}
        settings = {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "eth0", "PAUSE_AT": str(pause_at)}
        with (folder / "log").open("w") as log:
            options = {"cwd": folder, "stdout": log, "stderr": log, "env": os.environ | caches | settings}
            return psutil.Popen(list(map(str, command)), **options)

    def go_on(self):
        for folder in self.folders:
            (folder / "paused").unlink()

    def kill(self, rank):
        launcher = self.launchers[rank]
        for process in [launcher, *launcher.children(recursive=True)] if launcher.poll() is None else []:
            process.send_signal(signal.SIGKILL)
        launcher.wait()

    def logs(self):
        return [(folder / "log").read_text() for folder in self.folders]


@pytest.fixture
def machines(tmp_path, backbones):
    both = Machines(tmp_path, backbones["bert"])
    try:
        try:
            both.connect()
        except OSError, subprocess.CalledProcessError:
            pytest.skip("network namespaces need Linux, `ip` and root")
        yield both
    finally:
        for rank in range(len(both.launchers)):
            both.kill(rank)
        for name in both.names:
            if Path("/run/netns", name).exists():
                ip("netns", "delete", name)


def test_two_machines_outlive_each_failure_and_give_the_weights_of_one_process(machines, tmp_path):
    for step, killed in [(3, 1), (5, 0)]:
        machines.launch(pause_at=step)
        machines.kill(killed)
        machines.go_on()
        assert machines.launchers[1 - killed].wait(PROMPTLY) != 0

    machines.launch(pause_at=7)
    ip("-n", machines.names[1], "link", "set", "eth0", "down")
    machines.go_on()
    assert all(launcher.wait(2 * PROMPTLY) != 0 for launcher in machines.launchers)
    ip("-n", machines.names[1], "link", "set", "eth0", "up")

    machines.launch()
    assert [launcher.wait(180) for launcher in machines.launchers] == [0, 0], machines.logs()
    assert "Continuing from step 6" in machines.logs()[0]
    assert not (machines.folders[1] / "run").exists()
    assert not list(machines.folders[1].glob("cache/assets/*/scratch/*/*"))
    train(Recipe.load(machines.recipe, OVERRIDES), tmp_path / "alone")
    assert_same_run(machines.folders[0] / "run", tmp_path / "alone")
