"""What does not depend on the encoder: start-up, and how memory and preparation grow with the rows."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from itertools import cycle
from pathlib import Path

import psutil
import training
from harness import apart, new_process, peak_megabytes, seconds_of, table
from inputs import Texts, write_rows

from minbert_hf import Recipe
from minbert_hf.cli import app

IMPORTS = ("from transformers import BertModel", "from minbert_hf import Predictor", "import minbert_hf.cli")


def start_up(rounds: int) -> str:
    def seconds(code: str) -> float:
        return seconds_of(partial(subprocess.run, [sys.executable, "-c", code], check=True))

    times = [list(map(seconds, IMPORTS)) for _ in range(rounds)]
    rows = [
        [
            f"`{code}`",
            statistics.median(one[index] for one in times),
            statistics.median(one[index] / one[0] for one in times),
        ]
        for index, code in enumerate(IMPORTS)
    ]
    return table(["start-up", "seconds", "share of the first"], rows)


def run_command(model: Path, file: Path, device: str) -> None:
    options = ["--task", "text", "--output", str(file.with_suffix(".jsonl")), "--device", device]
    app(["predict", str(model), str(file), *options], standalone_mode=False)


def predict(model: Path, file: Path) -> tuple[float, float]:
    return seconds_of(partial(run_command, model, file, "cpu")), peak_megabytes()


def seconds_to_prepare(recipe: Recipe) -> float:
    """It also makes a step, so that all which training holds has been allocated."""
    start = time.perf_counter()
    step = training.steps_of(recipe, 1, "cpu")
    seconds = time.perf_counter() - start
    step()
    return seconds


def watched(function: Callable[[], float]) -> tuple[float, float]:
    """What `function` gives in a new process, and that one's peak megabytes without its mapped files."""
    with new_process() as worker:
        process = psutil.Process(worker.submit(os.getpid).result())
        result = worker.submit(function)
        peak = 0
        while not wait([result], timeout=0.01).done:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
    return result.result(), peak / 1e6


def growth(tiny: Path, texts: Texts, many: int) -> str:
    rows = []
    for count in (many, 10 * many):
        file = write_rows(tiny.with_name("growth.csv"), zip(texts.numbered("short", count)), pair=False)
        rows.append([f"{count:,}", *apart(predict, tiny, file)])
    return table(["rows", "`predict`, seconds", "peak MB"], rows)


def large_tables(tiny: Path, texts: Texts, many: int) -> str:
    """Each table is prepared in two new processes. The first finds nothing in the cache."""
    dev = write_rows(tiny.with_name("dev.csv"), texts.pairs[:100])
    rows: list[list[str | float]] = []
    before = None
    for count in (many, 10 * many, 100 * many):
        numbered = ((f"{number} {a}", b) for number, (a, b) in zip(range(count), cycle(texts.pairs)))
        file = write_rows(tiny.with_name("large.csv"), numbered)
        recipe = Recipe(backbone=str(tiny), tasks={"pair": {"train": file, "dev": dev}}, freeze="embeddings")
        (cold, warm), peaks = zip(*(watched(partial(seconds_to_prepare, recipe)) for _ in range(2)), strict=True)
        further = "" if before is None else 1e6 * (max(peaks) - before[1]) / (count - before[0])
        rows.append([f"{count:,}", cold, warm, max(peaks), further])
        before = count, max(peaks)
    return table(["pairs", "seconds to prepare", "again, from the cache", "peak MB", "bytes for a further row"], rows)
