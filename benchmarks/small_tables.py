"""Our defaults on six small tables, against embeddings with logistic regression, SetFit and a stock `Trainer`."""

import csv
import json
import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from harness import apart, table
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, KFold
from table_peers import fine_tune
from training import default_precision

from minbert_hf import Predictor, Recipe, train
from minbert_hf.evaluation.calibration import calibration_error

Rows = list[tuple[str, str]]  # each a text and its class

SCORED_ROWS = 1000
SETFIT_STEPS = 300  # by its defaults, 1,000 rows would get about 40,000
TRAINER_STEPS = 200
TRAINER_LR = 1.5e-4  # three times its default, which learns little from so few steps


@dataclass(frozen=True)
class Case:
    files: str  # below the data folder, with a place for `train` or `dev`
    columns: tuple[str, str]
    rows: int
    by_class: bool = False  # whether `rows` counts those of each class

    def read(self, data_dir: Path, split: str, seed: int) -> Rows:
        """Shuffled by `seed`."""
        with (data_dir / self.files.format(split)).open(encoding="utf-8", newline="") as file:
            records = list(csv.DictReader(file, delimiter="\t" if "sst" in self.files else ","))
        # A table of bare numbers would be taken for scores.
        rows = [
            (record[self.columns[0]], re.sub(r"^\d", r"class \g<0>", record[self.columns[1]])) for record in records
        ]
        return random.Random(seed).sample(rows, len(rows))

    def training_rows(self, data_dir: Path, seed: int) -> Rows:
        rows = self.read(data_dir, "train", seed)
        if not self.by_class:
            return rows[: self.rows]
        return [row for name in classes_of(rows) for row in [row for row in rows if row[1] == name][: self.rows]]


DAVIDSON = partial(Case, "tasks/davidson/{}.csv", ("text", "label"))
SST = partial(Case, "ids-sst-{}.csv", ("sentence", "sentiment"))
CASES = {
    "banking77, 5 a class": Case("tasks/banking77/{}.csv", ("text", "intent"), 5, by_class=True),
    "sms-spam, 100": Case("tasks/sms-spam/{}.csv", ("text", "label"), 100),
    "davidson, 100": DAVIDSON(100),
    "davidson, 1,000": DAVIDSON(1000),
    "SST-5, 100": SST(100),
    "SST-5, 1,000": SST(1000),
}


def classes_of(rows: Rows) -> list[str]:
    return sorted({name for _, name in rows})


@dataclass(frozen=True)
class Trial:
    backbone: str
    rows: Rows
    dev: Rows
    seed: int
    device: str
    folder: Path

    @property
    def texts(self) -> list[str]:
        return [text for text, _ in self.rows]

    @property
    def dev_texts(self) -> list[str]:
        return [text for text, _ in self.dev]

    def file(self, rows: Rows, name: str) -> Path:
        with (self.folder / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
        return self.folder / name


Outcome = tuple[list[str], np.ndarray, float]  # the classes, their (dev rows, classes) probabilities, and the seconds


def ours(trial: Trial, **settings: Any) -> Outcome:
    """The time includes the folds, the card and saving the model."""
    import minbert_hf.training.run  # noqa: F401

    source = trial.file(trial.rows, "train.csv")
    start = time.perf_counter()
    recipe = Recipe(backbone=trial.backbone, train=source, tasks=["label"], seed=trial.seed, **settings)
    train(recipe, trial.folder / "run", device=trial.device)
    seconds = time.perf_counter() - start
    predictor = Predictor.from_pretrained(trial.folder / "run", trial.device)
    return predictor.task().labels, softmax(predictor.logits("label", trial.dev_texts), 1), seconds


def logistic_regression(trial: Trial) -> Outcome:
    """On normalised embeddings, with C by cross-validation."""
    from sentence_transformers import SentenceTransformer

    start = time.perf_counter()
    encode = partial(SentenceTransformer(trial.backbone, device=trial.device).encode, normalize_embeddings=True)
    folds = KFold(5, shuffle=True, random_state=trial.seed)
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": [0.1, 1, 10, 100, 1000]}, cv=folds)
    search.fit(encode(trial.texts), [name for _, name in trial.rows])
    seconds = time.perf_counter() - start
    return list(search.classes_), search.predict_proba(encode(trial.dev_texts)), seconds


def setfit(trial: Trial) -> Outcome:
    """Its defaults, in our precision, and held to `SETFIT_STEPS`."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    names = classes_of(trial.rows)
    rows = Dataset.from_dict({"text": trial.texts, "label": [names.index(name) for _, name in trial.rows]})
    quiet = {"save_strategy": "no", "logging_strategy": "no", "report_to": "none", "show_progress_bar": False}
    arguments = TrainingArguments(str(trial.folder), max_steps=SETFIT_STEPS, seed=trial.seed, **quiet)
    start = time.perf_counter()
    model = SetFitModel.from_pretrained(trial.backbone, device=trial.device)
    body = model.model_body
    # Its `use_amp` is float16, and for a GPU only.
    in_bf16 = torch.autocast(trial.device, torch.bfloat16, enabled=default_precision(trial.device) == "bf16")
    body.forward = in_bf16(body.forward)
    Trainer(model, arguments, train_dataset=rows).train()
    seconds = time.perf_counter() - start
    return names, np.asarray(model.predict_proba(trial.dev_texts, as_numpy=True)), seconds


def stock_trainer(trial: Trial) -> Outcome:
    files = trial.file(trial.rows, "train.csv"), trial.file(trial.dev, "dev.csv")
    epochs = min(TRAINER_STEPS * 32 / len(trial.rows), 20)
    output = trial.folder / "logits.npz"
    seconds = fine_tune(
        trial.backbone, files, "label", "classification", epochs, TRAINER_LR, output, trial.device, trial.seed
    )
    with np.load(output) as saved:
        return saved["names"].tolist(), softmax(saved["logits"], 1), seconds


METHODS: dict[str, Callable[[Trial], Outcome]] = {
    "minbert": ours,
    "minbert, `freeze: encoder`": partial(ours, freeze="encoder"),
    "minbert, `defaults: plain`": partial(ours, defaults="plain"),
    "logistic regression": logistic_regression,
    "SetFit": setfit,
    "Trainer": stock_trainer,
}


def scores(method: str, case: Case, seed: int, backbone: str, data_dir: Path, device: str) -> list[float]:
    """Accuracy, macro F1, expected calibration error and seconds. `seed` also picks the training rows."""
    dev = case.read(data_dir, "dev", seed=0)[:SCORED_ROWS]
    with TemporaryDirectory() as folder:
        trial = Trial(backbone, case.training_rows(data_dir, seed), dev, seed, device, Path(folder))
        names, probabilities, seconds = METHODS[method](trial)
    true = np.array([name for _, name in dev])
    predicted = np.array(names)[probabilities.argmax(1)]
    error = calibration_error(probabilities.max(1), predicted == true)
    return [float((predicted == true).mean()), float(f1_score(true, predicted, average="macro")), error, seconds]


def result_file(runs: Path, method: str, case: str, seed: int) -> Path:
    return runs / (re.sub(r"\W+", "-", f"{method} {case} {seed}") + ".json")


def compare(backbone: str, data_dir: Path, runs: Path, device: str, seeds: int) -> str:
    """A result that the folder `runs` already holds is not computed again."""
    runs.mkdir(parents=True, exist_ok=True)
    found = np.zeros((len(CASES), len(METHODS), seeds, 4))
    for index in np.ndindex(found.shape[:3]):
        case, method, seed = list(CASES)[index[0]], list(METHODS)[index[1]], index[2]
        path = result_file(runs, method, case, seed)
        if not path.exists():
            path.write_text(json.dumps(apart(scores, method, CASES[case], seed, backbone, data_dir, device)))
        found[index] = json.loads(path.read_text())
    by_case = found.mean(2)
    lines = zip([*CASES, "mean"], [*by_case, by_case.mean(0)], strict=True)
    rows = [[name, *("{:.3f} / {:.3f} / {:.3f}".format(*one) for one in line)] for name, line in lines]
    return table(["accuracy / macro F1 / calibration error", *METHODS], [*rows, ["seconds", *by_case.mean(0)[:, 3]]])
