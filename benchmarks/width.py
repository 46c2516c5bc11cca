"""Every interface and every objective, on few and many rows of each length."""

import runpy
import statistics
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

from harness import seconds_of, table, throughput_of
from inputs import LENGTHS, Texts, write_rows
from scale import run_command, seconds_to_prepare
from training import BATCH, steps_of
from transformers import pipeline

from minbert_hf import Predictor, Recipe
from minbert_hf.model.endpoint import MAX_INPUTS

FEW_ROWS = (1, 100)
OBJECTIVES = ("joint head", "siamese head", "distillation", "cosent", "ranking", "simcse", "mlm")


def interfaces(model: Path, file: Path, device: str) -> dict[str, Callable[[list[str]], object]]:
    """The command loads the model and reads `file` at each call; the others hold the model and get the texts."""
    handler = runpy.run_path(str(model / "handler.py"))["EndpointHandler"](str(model))

    def requests(texts: list[str]) -> None:
        for start in range(0, len(texts), MAX_INPUTS):
            handler({"inputs": texts[start : start + MAX_INPUTS], "parameters": {"task": "text"}})

    return {
        "Python": partial(Predictor.from_pretrained(model, device).predict, "text"),
        "pipeline": partial(pipeline("minbert", model=str(model), device=device), task="text"),
        "handler": requests,
        "command line": lambda _: run_command(model, file, device),
    }


def time_interfaces(model: Path, tiny: Path, texts: Texts, many: int, device: str) -> str:
    file, rows = model.with_name("texts.csv"), []
    for folder, counts in [(model, FEW_ROWS), (tiny, [many])]:
        ways = interfaces(folder, file, device)
        for count, length in product(counts, LENGTHS):
            inputs, repeats = list(texts.numbered(length, count)), 3 if count == 1 else 1
            write_rows(file, ((text,) for text in inputs), pair=False)
            times = [
                statistics.median(seconds_of(partial(way, inputs)) for _ in range(repeats)) for way in ways.values()
            ]
            rows.append([f"{count:,} {length}", *times])
    return table(["seconds for rows", *ways], rows)


def objective_recipe(name: str, backbone: Path, file: Path, batch_size: int) -> Recipe:
    """An objective goes first, so the first steps are its alone."""
    task = {"train": file, "dev_fraction": 0.01, "labels": ["no", "yes"]}
    options = {"backbone": str(backbone), "freeze": "embeddings", "batch_size": batch_size, "epochs": 4}
    if name.endswith("head"):
        return Recipe(tasks={"new": task | {"encoding": name.removesuffix(" head")}}, **options)
    if name == "distillation":
        return Recipe(tasks={"pair": task}, distillation={"teacher": str(backbone)}, **options)
    return Recipe(
        tasks={"pair": task}, objectives={name: {"loss": name, "when": "before", "new_head": True}}, **options
    )


def time_objectives(model: Path, tiny: Path, texts: Texts, many: int, device: str) -> str:
    def throughput(name: str, length: str, batch_size: int) -> float:
        file = write_rows(model.with_name("pairs.csv"), texts.numbered_pairs(length, 100))
        work = steps_of(objective_recipe(name, model, file, batch_size), 1, device)
        work()
        return throughput_of(work, device)

    columns = {"1 short row": ("short", 1)} | {f"{BATCH} {length}": (length, BATCH) for length in LENGTHS}

    def preparation(name: str) -> float:
        pairs = ((f"{name} {a}", b) for a, b in texts.numbered_pairs("short", many))  # its own rows, so none is cached
        return seconds_to_prepare(objective_recipe(name, tiny, write_rows(model.with_name("many.csv"), pairs), BATCH))

    rows = [
        [name, *(throughput(name, *column) for column in columns.values()), preparation(name)] for name in OBJECTIVES
    ]
    return table(["real tokens a second in a step", *columns, f"seconds to prepare {many:,}"], rows)
