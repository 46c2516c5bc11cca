"""Real training processes that start at once, by forking from a server that has done the imports."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["minbert_hf.cli", "minbert_hf.training.run", "minbert_hf.evaluation.plots"])
HIDE_PACKAGE = "import sys; sys.modules['minbert_hf'] = None\n"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_training(recipe, output, *overrides, processes=1, trap=None, maps_all_arrays=False):
    """Returns each process's exit code and output. `trap` is (rank, signal, function, number of the call)."""
    shared = {"OMP_NUM_THREADS": "1", "MAPS_ALL_ARRAYS": maps_all_arrays}
    if processes > 1:
        shared |= {"WORLD_SIZE": processes, "LOCAL_WORLD_SIZE": processes, "GLOO_SOCKET_IFNAME": "lo"}
        shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "ACCELERATE_USE_CPU": True}
    arguments = ["train", str(recipe), "--output", str(output), *overrides]
    logs = [output.with_name(f"{output.name}.{rank}.log") for rank in range(processes)]
    workers = []
    for rank, log in enumerate(logs):
        environment = shared | ({"RANK": rank, "LOCAL_RANK": rank} if processes > 1 else {})
        own_trap = trap[1:] if trap and trap[0] == rank else None
        workers.append(CONTEXT.Process(target=_work, args=(arguments, environment, own_trap, log), daemon=True))
        workers[-1].start()
    for worker in workers:
        worker.join(timeout=180)
        worker.kill()
    return [worker.exitcode for worker in workers], [log.read_text() for log in logs]


def run_command(arguments, log, trap=None):
    """Returns the exit code. `trap` is (signal, function, number of the call)."""
    worker = CONTEXT.Process(target=_work, args=(list(map(str, arguments)), {}, trap, log), daemon=True)
    worker.start()
    worker.join(timeout=180)
    worker.kill()
    return worker.exitcode


def _work(arguments, environment, trap, log):
    import torch

    from minbert_hf.cli import main
    from minbert_hf.storage import mapped

    os.environ.update({name: str(value) for name, value in environment.items()})
    torch.set_num_threads(1)
    if environment.get("MAPS_ALL_ARRAYS"):
        mapped.MOST_BYTES_IN_MEMORY = 1
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stdout = sys.stderr = log.open("w", buffering=1)
    if trap:
        _set_trap(*trap)
    main(arguments)


def _set_trap(number, function, call):
    """Send this process a signal, or raise an error, just after the given call of a function such as `os.fsync`."""
    import functools
    import pkgutil

    owner, _, name = function.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    original, calls = getattr(owner, name), []

    @functools.wraps(original)
    def trapped(*args, **kwargs):
        result = original(*args, **kwargs)
        calls.append(None)
        if len(calls) == call:
            if isinstance(number, Exception):
                raise number
            os.kill(os.getpid(), number)
        return result

    setattr(owner, name, trapped)


def fresh_python(*arguments, environment=None, cwd=None, check=True):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | (environment or {}),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not check or result.returncode == 0, result.stderr[-4000:]
    return result
