"""What does not depend on the encoder: start-up, and how memory and preparation grow with the rows."""

import statistics
import subprocess
import sys
from functools import partial
from itertools import cycle
from pathlib import Path

import torch
from harness import apart, peak_megabytes, seconds_of, table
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
    from minbert_hf.training.preparation.prepare import prepare

    return seconds_of(partial(prepare, recipe, torch.device("cpu")))


def prepare_twice(model: Path, file: Path, dev: Path) -> list[float]:
    recipe = Recipe(backbone=str(model), tasks={"pair": {"train": file, "dev": dev}}, freeze="embeddings")
    return [seconds_to_prepare(recipe) for _ in range(2)]


def growth(tiny: Path, texts: Texts, many: int) -> str:
    rows, dev = [], write_rows(tiny.with_name("dev.csv"), texts.pairs[:100])
    for count in (many, 10 * many):
        file = write_rows(
            tiny.with_name("growth.csv"), ((text,) for text in texts.numbered("short", count)), pair=False
        )
        served = apart(predict, tiny, file)
        numbered = ((f"{number} {a}", b) for number, (a, b) in zip(range(count), cycle(texts.pairs)))
        rows.append([f"{count:,}", *served, *apart(prepare_twice, tiny, write_rows(file, numbered), dev)])
    return table(["rows", "`predict`, seconds", "peak MB", "preparing pairs, seconds", "again, cached"], rows)
