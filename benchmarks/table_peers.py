"""Five public tables, and a stock `Trainer` model for each of their tasks, as transformers' own examples train them."""

import csv
import json
import re
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from training import default_precision, stock_arguments
from transformers.trainer_callback import PrinterCallback

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class TableSet:
    suffix: str
    kinds: dict[str, str]  # by task, which is also the name of its column

    def file(self, folder: Path, split: str) -> Path:
        return folder / f"{split}{self.suffix}"


SETS = {
    "snips": TableSet(".jsonl", {"intent": "classification", "slots": "spans"}),
    "nlupp": TableSet(".jsonl", {"intents": "multilabel", "slots": "spans"}),
    "goemotions": TableSet(".csv", {"emotions": "multilabel"}),
    "emobank": TableSet(".csv", dict.fromkeys(("valence", "arousal", "dominance"), "regression")),
    "wnut17": TableSet(".conll", {"tags": "spans"}),
}


def read_rows(path: Path) -> Rows:
    """Without our readers, so that a fault of theirs cannot reach the peer."""
    with path.open(encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            return list(csv.DictReader(file))
        if path.suffix == ".jsonl":
            return [json.loads(line) for line in file]
        blocks = [list(lines) for is_word, lines in groupby(file, lambda line: bool(line.strip())) if is_word]
    columns = [zip(*(line.rstrip("\r\n").split("\t") for line in lines), strict=True) for lines in blocks]
    return [{"tokens": list(words), "tags": list(tags)} for words, tags in columns]


def tagged_words(row: dict[str, Any], task: str) -> tuple[list[str], list[str]]:
    """Character spans become a tag for each word."""
    if "tokens" in row:
        return row["tokens"], row[task]
    words = list(re.finditer(r"\w+|\S", row["text"]))
    tags = ["O"] * len(words)
    for span in row[task]:
        inside = [
            index for index, word in enumerate(words) if word.start() < span["end"] and word.end() > span["start"]
        ]
        for index in inside:
            tags[index] = f"{'B' if index == inside[0] else 'I'}-{span['label']}"
    return [word[0] for word in words], tags


def tag_features(tokenizer: Any, rows: Rows, task: str) -> tuple[Rows, list[str]]:
    """A word's first token carries its tag."""
    sentences = [tagged_words(row, task) for row in rows]
    names = sorted({tag for _, tags in sentences for tag in tags})
    features = []
    for words, tags in sentences:
        tokens = tokenizer(words, is_split_into_words=True, truncation=True)
        owners = tokens.word_ids()
        is_first = [word is not None and word != before for before, word in zip([None, *owners], owners, strict=False)]
        labels = [names.index(tags[word]) if first else -100 for word, first in zip(owners, is_first, strict=True)]
        features.append({**tokens, "labels": labels})
    return features, names


def text_features(tokenizer: Any, rows: Rows, task: str, kind: str) -> tuple[Rows, list[str]]:
    cells = [row[task] for row in rows]
    if kind == "regression":
        names = [task]
        labels = [float(cell) for cell in cells]
    elif kind == "classification":
        names = sorted(set(cells))
        labels = [names.index(cell) for cell in cells]
    else:
        sets = [cell.split(";") if isinstance(cell, str) else cell for cell in cells]
        names = sorted({name for own in sets for name in own})
        labels = [[float(name in own) for name in names] for own in sets]
    texts = [row["text"] if "text" in row else " ".join(row["tokens"]) for row in rows]
    return [
        {**tokenizer(text, truncation=True), "labels": label} for text, label in zip(texts, labels, strict=True)
    ], names


def fine_tune(
    backbone: str,
    files: tuple[Path, Path],
    task: str,
    kind: str,
    epochs: float,
    lr: float,
    output: Path,
    device: str,
    seed: int = 0,
) -> float:
    """Train on the first of `files`, and save the logits and labels of the second as `output`. Returns the seconds."""
    transformers.set_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbone)
    train, dev = map(read_rows, files)
    attention = {"attn_implementation": "eager" if device == "cpu" else "sdpa"}  # the faster one in training
    if kind == "spans":
        features, names = tag_features(tokenizer, train + dev, task)
        model = transformers.AutoModelForTokenClassification.from_pretrained(
            backbone, num_labels=len(names), **attention
        )
        collate = transformers.DataCollatorForTokenClassification(tokenizer)
    else:
        features, names = text_features(tokenizer, train + dev, task, kind)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            backbone, num_labels=len(names), **attention
        )
        collate = transformers.DataCollatorWithPadding(tokenizer)
    options = {"num_train_epochs": epochs, "learning_rate": lr, "train_sampling_strategy": "group_by_length"}
    arguments = stock_arguments(output.parent, default_precision(device), device, **options)
    trainer = transformers.Trainer(model, arguments, collate, train_dataset=features[: len(train)])
    trainer.remove_callback(PrinterCallback)
    seconds = trainer.train().metrics["train_runtime"]
    arguments.train_sampling_strategy = "sequential"  # or the predictions would come grouped, too
    logits, labels, _ = trainer.predict(features[len(train) :])
    np.savez_compressed(output, logits=logits.astype(np.float32), labels=labels, names=names)
    return seconds
