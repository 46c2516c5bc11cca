"""A stock export checks itself: loaded as its users will load it, it must give the model's answers."""

from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer, BatchEncoding

from minbert_hf.exporting.stock import stock_class
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.model.texts import Row
from minbert_hf.storage.sentence_modules import read_modules

TOLERANCE = 1e-3  # of the outputs' size; rounding stays far below this
TEXTS = ("The parcel came today, but one of the two cups was broken.", "A fine film", "Où est le café ?")


def check_classifier(predictor: Predictor, task: Task, folder: Path) -> None:
    """Refuse the stock classifier in `folder` unless it answers as `predictor` does for `task`."""
    texts = _texts(predictor)
    rows: list[Row] = list(zip(texts, texts[::-1], strict=True)) if task.pair else [(text,) for text in texts]
    batch = _tokenized(folder, rows)
    with torch.no_grad():
        logits = stock_class(task).from_pretrained(folder, use_kernels=False)(**batch).logits.numpy()
    own = predictor.logits(task.name, rows)
    if task.reads_tokens:  # we give none for [CLS], [SEP] and padding
        lengths = batch["attention_mask"].sum(1).tolist()
        logits = np.concatenate([row[1 : length - 1] for row, length in zip(logits, lengths, strict=True)])
        own = np.concatenate([row.values for row in own])
    _require_close(logits, own, f"task {task.name!r}")


def check_sentence_classifier(predictor: Predictor, task: Task, folder: Path) -> None:
    """Refuse the sentence-transformers `folder` unless its files answer as `predictor` does for `task`."""
    texts = _texts(predictor)
    _require_close(_encoded(folder, texts, predictor), predictor.logits(task.name, texts), f"task {task.name!r}")


def check_embeddings(predictor: Predictor, folder: Path) -> None:
    """Refuse the stock encoder in `folder` unless its vectors are the embeddings of `predictor`."""
    texts = _texts(predictor)
    _require_close(_encoded(folder, texts, predictor), predictor.embed(texts), "the embeddings")


@torch.no_grad()
def _encoded(folder: Path, texts: list[str], predictor: Predictor) -> np.ndarray:
    """What sentence-transformers makes of the files in `folder`."""
    modules = read_modules(folder, predictor.config.hidden_size)
    assert modules is not None
    rows: list[Row] = [(text,) for text in modules.embedding.prepared(texts, None)]
    batch = _tokenized(folder, rows, modules.embedding.max_tokens)
    hidden = AutoModel.from_pretrained(folder, use_kernels=False)(**batch).last_hidden_state
    mask = batch["attention_mask"][..., None]
    pooled = hidden[:, 0] if modules.embedding.pooling == "cls" else (hidden * mask).sum(1) / mask.sum(1)
    return modules.projection(pooled).numpy()


def _texts(predictor: Predictor) -> list[str]:
    """Short enough that a pair of them is never cut."""
    return [text[: max(predictor.max_tokens // 2 - 4, 1)] for text in TEXTS]


def _tokenized(folder: Path, rows: list[Row], max_tokens: int | None = None) -> BatchEncoding:
    columns = [list(column) for column in zip(*rows, strict=True)]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return tokenizer(
        *columns, padding=True, padding_side="right", truncation=True, max_length=max_tokens, return_tensors="pt"
    )


def _require_close(exported: np.ndarray, own: np.ndarray, what: str) -> None:
    difference = float(np.abs(exported - own).max())
    if not difference <= TOLERANCE * max(float(np.abs(own).max()), 1):
        raise MinBertError(
            f"The stock export of {what} differs from the model by {difference:.2g}, and was not written."
        )
