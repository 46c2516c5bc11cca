"""Time to quality: how long our recipe needs to reach the mean dev score of three length-grouped Trainers."""

import csv
import random
from pathlib import Path
from statistics import mean

import numpy as np
from harness import apart, table
from training import default_precision, stock_arguments
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, set_seed
from transformers.trainer_callback import PrinterCallback

from minbert_hf import Recipe, train
from minbert_hf.data.corpus import build_corpus
from minbert_hf.data.examples import Examples
from minbert_hf.data.sources import read_sources
from minbert_hf.evaluation.kinds import scorer_of

ROWS = 2500  # the most that a task has to train on, and to be scored on
OUR_EPOCHS = (1, 1.5, 2, 3)  # tried in turn, until one is enough


def recipe_of(backbone: str, data_dir: Path, epochs: float) -> Recipe:
    """The settings of `small`, without a teacher or the objective for embeddings."""
    plain = {"backbone": backbone, "distillation": None, "objectives": None, "epochs": epochs}
    return Recipe.load("small", plain | {"evaluation": {"times": 1, "rows": 2}}, data_dir)


def shortened(data_dir: Path, folder: Path) -> Path:
    """A copy of the course's folder with a sample of each labelled file."""
    folder.mkdir()
    for task in Recipe.load("course").tasks.values():
        for source in (task.train, task.dev):
            with (data_dir / source.course_file).open(newline="", encoding="utf-8") as file:
                header, *rows = csv.reader(file, delimiter="\t")
            kept = random.Random(0).sample(rows, min(len(rows), ROWS))
            with (folder / source.course_file).open("w", newline="", encoding="utf-8") as file:
                csv.writer(file, delimiter="\t").writerows([header, *kept])
    return folder


def trainers(backbone: str, data_dir: Path, device: str) -> tuple[float, list[float]]:
    """A stock model for each task, with the Trainer's default epochs and learning rate. Returns seconds and scores."""
    recipe, tokenizer = recipe_of(backbone, data_dir, 3), AutoTokenizer.from_pretrained(backbone)
    corpus, seconds, scores = build_corpus(recipe, read_sources(recipe), {}), 0.0, []

    def dataset(examples: Examples, label_type: type) -> list[dict]:
        labelled = zip(examples.rows, examples.labels, strict=True)
        return [{**tokenizer(*row, truncation=True), "label": label_type(label)} for row, label in labelled]

    for part in corpus.training:
        set_seed(0)
        task = part.task
        dev = corpus.dev[task.name]
        label_type = {"classification": int, "regression": float}[task.kind]
        model = AutoModelForSequenceClassification.from_pretrained(backbone, num_labels=task.output.size)
        grouped = {"train_sampling_strategy": "group_by_length"}
        arguments = stock_arguments(data_dir, default_precision(device), device, **grouped)
        stock = Trainer(model, arguments, train_dataset=dataset(part.examples, label_type), processing_class=tokenizer)
        stock.remove_callback(PrinterCallback)
        seconds += stock.train().metrics["train_runtime"]
        arguments.train_sampling_strategy = "sequential"  # or the predictions would come grouped, too
        logits = stock.predict(dataset(dev, label_type)).predictions.astype(np.float32).reshape(len(dev), -1)
        scorer = scorer_of(task)
        scores.append(scorer.metrics(logits, dev.labels)[scorer.default_metric()])
    return seconds, scores


def ours(backbone: str, data_dir: Path, epochs: float) -> tuple[float, list[float]]:
    record = train(recipe_of(backbone, data_dir, epochs), data_dir.with_name(f"epochs-{epochs}"))
    return record.seconds, [result.score for result in record.results.values()]


def compare(backbone: str, data_dir: Path, folder: Path, device: str) -> str:
    data = shortened(data_dir, folder / "course")
    runs = {"Trainer, grouped by length, 3 epochs": apart(trainers, backbone, data, device)}
    [(stock_seconds, stock_scores)] = runs.values()
    for epochs in OUR_EPOCHS:
        _, scores = runs[f"minbert, epochs={epochs}"] = apart(ours, backbone, data, epochs)
        if mean(scores) >= mean(stock_scores):
            break
    rows = [
        [name, " / ".join(f"{score:.3f}" for score in scores), f"{mean(scores):.3f}", seconds, seconds / stock_seconds]
        for name, (seconds, scores) in runs.items()
    ]
    return table(["time to quality", "dev scores", "mean", "seconds of training", "share of the Trainer's"], rows)
