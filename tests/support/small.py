"""Runs on one small table that leave their settings to be chosen."""

import pandas as pd
import yaml

from minbert_hf import Recipe
from minbert_hf.model.embedding import Embedding, Projection
from minbert_hf.storage.sentence_modules import SentenceModules, write_modules
from support import tickets, tiny


def frame(task="sentiment", rows=60, seed=1):
    header, *table = tiny.corpus(rows, seed)[task]
    return pd.DataFrame(table, columns=header)


def recipe(backbone, rows=None, task=None, **fields):
    rows = frame() if rows is None else rows
    return Recipe(backbone=str(backbone), train=rows, tasks={"label": task or {}}, **{"precision": "fp32", **fields})


def ticket_recipe(folder, backbone, count=45, most_words=8, **fields):
    """A file with a task of each kind, and no dev rows."""
    tickets.write_lines(folder / "rows.jsonl", tickets.with_gaps(tickets.rows(count, 1, most_words)))
    values = {"backbone": str(backbone), "train": "rows.jsonl", "tasks": tickets.TASKS, "precision": "fp32", **fields}
    (folder / "small.yaml").write_text(yaml.safe_dump(values, sort_keys=False))
    return folder / "small.yaml"


def as_sentence_encoder(backbone, folder):
    """A copy that says it was trained for mean pooling."""
    tiny.with_config(backbone, folder)
    embedding = Embedding()
    width = tiny.SIZES["hidden_size"]
    write_modules(SentenceModules(embedding, Projection(embedding, width)), width, 64, folder)
    return folder
