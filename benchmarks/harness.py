"""Time implementations in turn. Each lives in a process of its own, so that its peak memory is its own."""

import logging
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

Work = Callable[[], int]  # does one round, and returns how many real tokens that was

OURS = "minbert"  # how the names of our own implementations begin


@dataclass(frozen=True)
class Setting:
    folder: Path  # the same weights in each form: `model`, with one pair task, and its exports `stock`, `onnx`, `int8`
    pairs: list  # or single texts
    rows: int  # for one round
    device: str
    task: str = "pair"  # whose stock export the peers run

    @property
    def stock(self) -> Path:
        return self.folder / "stock" / self.task

    def tokens(self, inputs: list) -> int:
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder / "model")
        return sum(map(len, tokenizer(inputs, truncation=True).input_ids))


Implementation = Callable[[Setting], Work]


@dataclass(frozen=True)
class Result:
    throughputs: list[float]  # by round
    peak_megabytes: float


_work: list[Work] = []


def quiet() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.disable(logging.WARNING)


def _set_up(implementation: Implementation, setting: Setting) -> None:
    _work.append(implementation(setting))


def throughput_of(work: Work, device: str) -> float:
    start = time.perf_counter()
    amount = work()
    if device == "cuda":
        torch.cuda.synchronize()
    return amount / (time.perf_counter() - start)


def _round(device: str) -> tuple[float, float]:
    throughput = throughput_of(_work[0], device)
    return throughput, torch.cuda.max_memory_allocated() / 1e6 if device == "cuda" else peak_megabytes()


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), quiet)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call it in a new process. An implementation inherits this one's peak memory, so that must stay low."""
    with new_process() as process:
        return process.submit(function, *arguments).result()


def compare(implementations: dict[str, Implementation], setting: Setting, rounds: int) -> dict[str, Result]:
    with ExitStack() as stack:
        workers = {name: stack.enter_context(new_process()) for name in implementations}
        for started in [workers[name].submit(_set_up, implementations[name], setting) for name in implementations]:
            started.result()
        timings = [
            {name: worker.submit(_round, setting.device).result() for name, worker in workers.items()}
            for _ in range(1 + rounds)
        ][1:]  # the first round warms up
    return {name: Result([one[name][0] for one in timings], timings[-1][name][1]) for name in implementations}


def ratios(title: str, results: dict[str, Result]) -> str:
    """A column for each of our implementations. A ratio is the median over rounds of the ratio within a round."""

    def ratio(own: Result, other: Result) -> str:
        return f"{statistics.median(a / b for a, b in zip(own.throughputs, other.throughputs, strict=True)):.2f}"

    ours = {name: result for name, result in results.items() if name.startswith(OURS)}
    rows = [
        [
            name,
            statistics.median(result.throughputs),
            *(ratio(own, result) for own in ours.values()),
            result.peak_megabytes,
        ]
        for name, result in results.items()
    ]
    return table([title, "real tokens a second", *(f"{name} / this" for name in ours), "peak MB"], rows)


def table(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    def shown(cell: str | float) -> str:
        return cell if isinstance(cell, str) else f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"

    lines = [f"| {' | '.join(map(shown, row))} |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
