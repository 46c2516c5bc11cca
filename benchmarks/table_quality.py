"""Our defaults on five public tables, against a stock model for each task whose learning rate is tuned."""

from pathlib import Path
from statistics import mean

import numpy as np
from harness import apart, table
from scipy.special import expit
from scipy.stats import pearsonr
from seqeval.metrics import f1_score as entity_f1
from sklearn.metrics import f1_score
from table_peers import SETS, fine_tune

from minbert_hf import Recipe, train
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.evaluation.threshold import label_thresholds

LEARNING_RATES = (5e-5, 1.5e-4, 4.5e-4)  # the Trainer's default, about ours, and a higher one


def ours(backbone: str, files: tuple[Path, Path], kinds: dict[str, str], output: Path) -> RunRecord:
    """The recipe names the files and the tasks. Joined tags are the one kind that has to be stated."""
    tasks = {name: {"kind": kind} if kind == "multilabel" else {} for name, kind in kinds.items()}
    return train(Recipe(backbone=backbone, train=files[0], dev=files[1], tasks=tasks), output)


def peer_score(path: Path, kind: str) -> float:
    """By the task's default metric. A multi-label peer gets thresholds from the dev rows, as we do."""
    with np.load(path) as saved:
        logits, labels, names = saved["logits"], saved["labels"], saved["names"]
    if kind == "classification":
        return float((logits.argmax(1) == labels).mean())
    if kind == "regression":
        return float(pearsonr(logits.ravel(), labels).statistic)
    if kind == "multilabel":
        labels = labels.astype(bool)
        return float(f1_score(labels, expit(logits) >= label_thresholds(logits, labels), average="micro"))
    true = [names[row[row >= 0]].tolist() for row in labels]
    predicted = [names[own[row >= 0]].tolist() for own, row in zip(logits.argmax(2), labels, strict=True)]
    return float(entity_f1(true, predicted))


def compare(backbone: str, tables_dir: Path, runs: Path, device: str) -> str:
    """A run that the folder `runs` already holds is not made again. The peers get as many epochs as we choose."""
    rows = []
    for name, spec in SETS.items():
        files = (spec.file(tables_dir / name, "train"), spec.file(tables_dir / name, "dev"))
        record = apart(ours, backbone, files, spec.kinds, runs / name)
        for task, kind in spec.kinds.items():
            epochs = round(record.history[-1].epochs[task])
            scores = {}
            for lr in LEARNING_RATES:
                path = runs / f"{name}-{task}-{epochs}-{lr:g}.npz"
                if not path.exists():
                    apart(fine_tune, backbone, files, task, kind, epochs, lr, path, device)
                scores[lr] = peer_score(path, kind)
            result = record.results[task]
            tried = ", ".join(f"{score:.3f} at {lr:.1e}" for lr, score in scores.items())
            rows.append([f"{name}, {task}", result.metric, str(epochs), tried, max(scores.values()), result.score])
    rows.append(["mean", "", "", "", mean(row[4] for row in rows), mean(row[5] for row in rows)])
    header = ["task", "metric", "epochs", "Trainer, by learning rate", "its best", "minbert"]
    return table(header, [[*row[:4], f"{row[4]:.3f}", f"{row[5]:.3f}"] for row in rows])
