"""Texts in, answers out."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from .errors import MinBertError
from .modeling import MinBertForMultitask
from .sequences import Sequences
from .tasks import Pooling, Task
from .tokenization import RowTokenizer, as_rows

logger = logging.getLogger(__name__)

# A CPU is fastest while a batch's activations stay in its cache; a GPU needs large batches to be busy.
CPU_BATCH_TOKENS = 1024
GPU_BATCH_TOKENS = 32_768
HEAD_BATCH_ROWS = 4096


class Predictor:
    """Serves every task of a model, and its embeddings. Results come in the order of the inputs."""

    def __init__(
        self, model: MinBertForMultitask, tokenizer: PreTrainedTokenizerBase, batch_tokens: int | None = None
    ) -> None:
        if batch_tokens is not None and batch_tokens < 1:
            raise MinBertError("`batch_tokens` must be at least 1.")
        self.model = model.eval()
        self.tokenizer = tokenizer
        model.config.sep_token_id = tokenizer.sep_token_id  # a stock backbone's config does not name it
        self.batch_tokens = batch_tokens or (CPU_BATCH_TOKENS if model.device.type == "cpu" else GPU_BATCH_TOKENS)
        self._tokenize = RowTokenizer(tokenizer, model.config.max_tokens)
        self._told_of_truncation = False

    @classmethod
    def from_pretrained(
        cls, name: str | Path, device: str | None = None, batch_tokens: int | None = None, **hub_options: Any
    ) -> Self:
        """Load a folder or a Hub repo, onto the GPU if there is one. `hub_options` are `revision`, `token` and such."""
        model = MinBertForMultitask.from_pretrained(name, **hub_options)
        try:
            model.to(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        except (RuntimeError, AssertionError) as error:  # torch asserts when it was built without the device
            raise MinBertError(f"Cannot use the device {device!r}: {error}") from None
        return cls(model, load_tokenizer(name, model, **hub_options), batch_tokens)

    @property
    def tasks(self) -> dict[str, Task]:
        return self.model.config.all_tasks()

    @property
    def max_tokens(self) -> int:
        return self._tokenize.max_tokens

    def predict(self, task: str, inputs: Iterable[Any]) -> list[dict[str, Any]]:
        """For each text or pair, `label`, its probability `score` and all `probabilities`; or a regression `score`."""
        return answers(self.model.config.get_task(task), self.logits(task, inputs))

    @torch.inference_mode()
    def logits(self, task: str, inputs: Iterable[Any]) -> np.ndarray:
        """(inputs, classes), or (inputs, 1) scores."""
        spec = self.model.config.get_task(task)
        rows = self._tokens(inputs, spec.pair, f"Task {spec.name!r}")
        if not len(rows):
            return np.empty((0, spec.outputs), np.float32)
        vectors, places = self._vectors(self.model.texts_of(spec, rows), spec.pooling)
        head = self.model.head(spec)
        logits = [head(vectors[part].to(self.model.device)).cpu() for part in places.split(2 * HEAD_BATCH_ROWS)]
        return torch.cat(logits).numpy()

    @torch.inference_mode()
    def embed(self, texts: Iterable[str], normalize: bool = False) -> np.ndarray:
        """(texts, hidden): the mean of each text's token vectors, scaled to length 1 with `normalize`."""
        vectors, places = self._vectors(self._tokens(texts, False, "`embed`"), "mean")
        return (F.normalize(vectors.float()) if normalize else vectors.float())[places].numpy()

    def _tokens(self, inputs: Iterable[Any], pair: bool, taker: str) -> Sequences:
        tokens, truncated = self._tokenize(as_rows(inputs, pair, taker))
        if truncated and not self._told_of_truncation:
            self._told_of_truncation = True
            logger.warning("Inputs of more than %d tokens are truncated to that length.", self.max_tokens)
        return tokens

    def _vectors(self, texts: Sequences, pooling: Pooling) -> tuple[torch.Tensor, torch.Tensor]:
        """One vector for each distinct text, on the host, and every text's place among them."""
        distinct, places = texts.distinct()
        return self.encode(distinct, pooling), torch.from_numpy(places)

    @torch.no_grad()
    def encode(self, texts: Sequences, pooling: Pooling) -> torch.Tensor:
        """(texts, hidden) on the host, computed in batches of similar length."""
        vectors = torch.empty(len(texts), self.model.config.hidden_size, dtype=self.model.dtype)
        for batch in texts.batches(self.batch_tokens):
            vectors[batch] = self.model.bert.vectors(texts[batch], pooling).to(vectors)
        return vectors


def load_tokenizer(name: str | Path, model: MinBertForMultitask, **hub_options: Any) -> PreTrainedTokenizerBase:
    problem = MinBertError(f"{name} has no tokenizer that fits the model. Save it with `tokenizer.save_pretrained`.")
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, **{"trust_remote_code": False} | hub_options)
    except ValueError as error:
        raise problem from error
    # Without its files, a tokenizer can load with nothing but special tokens and read every word as unknown.
    if not len(tokenizer.all_special_ids) < len(tokenizer) <= model.config.vocab_size:
        raise problem
    return tokenizer


def answers(task: Task, logits: np.ndarray) -> list[dict[str, Any]]:
    if task.labels is None:
        return [{"score": score} for score in logits[:, 0].tolist()]
    probabilities = torch.from_numpy(logits).softmax(1).tolist()
    return [
        {"label": task.labels[best], "score": row[best], "probabilities": dict(zip(task.labels, row, strict=True))}
        for best, row in zip(logits.argmax(1).tolist(), probabilities, strict=True)
    ]
