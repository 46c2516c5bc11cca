"""Time contenders in turn. Each lives in a process of its own, so that its peak memory is its own."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers

Work = Callable[[], int]  # does one round, and returns how many real tokens or rows that was


@dataclass(frozen=True)
class Setting:
    model: Path  # ours, with one pair task
    stock: Path  # its stock exports: the same weights
    pairs: list[tuple[str, str]]
    rows: int  # for one round
    device: str

    def tokens(self, inputs: list) -> int:
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.model)
        return sum(map(len, tokenizer(inputs, truncation=True).input_ids))


Contender = Callable[[Setting], Work]


@dataclass(frozen=True)
class Result:
    rates: list[float]  # by round
    peak_megabytes: float


_work: list[Work] = []


def _set_up(contender: Contender, setting: Setting) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    _work.append(contender(setting))


def _round(device: str) -> tuple[float, float]:
    start = time.perf_counter()
    amount = _work[0]()
    if device == "cuda":
        torch.cuda.synchronize()
    rate = amount / (time.perf_counter() - start)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return rate, (torch.cuda.max_memory_allocated() if device == "cuda" else resident) / 1e6


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def race(contenders: dict[str, Contender], setting: Setting, rounds: int) -> dict[str, Result]:
    with ExitStack() as stack:
        workers = {name: stack.enter_context(new_process()) for name in contenders}
        for started in [workers[name].submit(_set_up, contenders[name], setting) for name in contenders]:
            started.result()
        timings = [
            {name: worker.submit(_round, setting.device).result() for name, worker in workers.items()}
            for _ in range(1 + rounds)
        ][1:]  # the first round warms up
    return {name: Result([one[name][0] for one in timings], timings[-1][name][1]) for name in contenders}


def table(title: str, unit: str, results: dict[str, Result]) -> str:
    """The first contender is ours. A ratio is the median over rounds of the ratio within a round."""
    ours = next(iter(results.values()))
    lines = [f"| {title} | {unit} | ours / this | peak MB |", "|---|---|---|---|"]
    for name, result in results.items():
        ratio = statistics.median(own / other for own, other in zip(ours.rates, result.rates, strict=True))
        lines.append(
            f"| {name} | {statistics.median(result.rates):,.0f} | {ratio:.2f} | {result.peak_megabytes:,.0f} |"
        )
    return "\n".join(lines)
