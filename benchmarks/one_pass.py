"""Several tasks on one text: our one pass through the encoder, against a stock model for each task."""

import csv
from collections.abc import Callable
from functools import partial

import int8_peers
import numpy as np
import torch
import training
from harness import Implementation, Setting, Work
from inputs import save_untrained
from transformers import AutoModelForSequenceClassification

from minbert_hf import Predictor, Recipe, Task, export

SCORES = ["valence", "arousal", "dominance"]
OTHERS = [
    *(Task(f"class-{size}", labels=[str(number) for number in range(size)]) for size in (2, 5, 12)),
    *(Task(f"tags-{size}", labels=[str(number) for number in range(size)], kind="multilabel") for size in (8, 28)),
]
SPANS = Task("spans", labels=["person", "place", "product"], kind="spans")
TASKS = [*(Task(name, range=(1, 5)) for name in SCORES), *OTHERS, SPANS]
BATCH = 32  # for the peers; with this backbone it is OpenVINO's fastest of 8, 16 and 32


def save_forms(backbone: str, setting: Setting) -> None:
    """The model, its stock exports and the int8 graphs. A graph always computes all its heads, so ours has three."""
    folder = setting.folder
    export(save_untrained(backbone, folder / "model", tasks=TASKS), folder / "stock")
    export(save_untrained(backbone, folder / "three", tasks=TASKS[:3]), folder / "int8", "onnx", int8=True)
    int8_peers.save_graphs(setting)


def our_training(setting: Setting) -> Work:
    """With default settings, apart from a budget that no benchmark exhausts."""
    path = setting.folder / "scores.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = ([text, *[1.5 + number % 4] * 3] for number, text in enumerate(setting.pairs))
        csv.writer(file).writerows([["text", *SCORES], *rows])
    tasks = {name: {"range": (1, 5), "dev_fraction": 0.001} for name in SCORES}
    recipe = Recipe(backbone=str(setting.folder / "three"), train=path, tasks=tasks, epochs=100, defaults="plain")
    return training.steps_of(recipe, training.steps_in(setting), setting.device)


def three_trainers(setting: Setting) -> Work:
    runs = [training.trainer(setting, training.default_precision(setting.device), grouped=True) for _ in SCORES]
    return lambda: max(run() for run in runs)  # a text's tokens count once, as they do for us


def ours(setting: Setting, form: str, tasks: list[str]) -> Callable[[list], object]:
    return partial(Predictor.from_pretrained(setting.folder / form, setting.device).predict_all, tasks=tasks)


def three_stock_models(setting: Setting) -> Callable[[list], object]:
    """They share the tokenizer's work."""
    models = [AutoModelForSequenceClassification.from_pretrained(setting.folder / "stock" / name) for name in SCORES]

    @torch.inference_mode()
    def run(feed: int8_peers.Feed) -> np.ndarray:
        tensors = {name: torch.from_numpy(values) for name, values in feed.items()}
        return np.hstack([model(**tensors).logits.numpy() for model in models])

    return int8_peers.in_sorted_batches(setting, run, BATCH)


def answering(setting: Setting, load: Callable[[Setting], Callable[[list], object]]) -> Work:
    texts = setting.pairs[: setting.rows]
    answer = load(setting)
    tokens = setting.tokens(texts)

    def work() -> int:
        answer(texts)
        return tokens

    return work


def comparisons() -> dict[str, dict[str, Implementation]]:
    three = {
        "minbert": partial(ours, form="model", tasks=SCORES),
        "minbert int8": partial(ours, form="int8", tasks=SCORES),
        "three stock models": three_stock_models,
    }
    if "OpenVINO int8" in int8_peers.installed():
        three["three OpenVINO int8 models"] = partial(int8_peers.open_vino, pairs=False, copies=3, batch=BATCH)
    names = [task.name for task in TASKS]
    eight = {
        "minbert, one task": partial(ours, form="model", tasks=names[:1]),
        "eight tasks": partial(ours, form="model", tasks=names[:8]),
        "eight tasks, one of them spans": partial(ours, form="model", tasks=names[1:]),
        "minbert, one span task": partial(ours, form="model", tasks=names[-1:]),
    }
    return {
        "training three scores": {"minbert": our_training, "three Trainers, grouped by length": three_trainers},
        "answering three tasks": {name: partial(answering, load=load) for name, load in three.items()},
        "answering eight tasks": {name: partial(answering, load=load) for name, load in eight.items()},
    }
