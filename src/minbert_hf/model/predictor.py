"""Texts in, answers out."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from .configuration import MinBertConfig
from .errors import MinBertError
from .graph import GraphModel
from .modeling import MinBertForMultitask, texts_of
from .sequences import Sequences
from .tasks import Pooling, Task
from .tokenization import Problem, Row, RowTokenizer, as_rows
from .vocabulary import complete_config, load_tokenizer

logger = logging.getLogger(__name__)

# A CPU is fastest while a batch's activations stay in its cache; a GPU needs large batches to be busy.
CPU_BATCH_TOKENS = 1024
GRAPH_BATCH_TOKENS = 512  # for one thread
GPU_BATCH_TOKENS = 32_768
HEAD_BATCH_ROWS = 4096
LOGITS_AT_ONCE = 1_000_000  # rows times classes


class Predictor:
    """Serves every task of a model, and its embeddings. Results come in the order of the inputs."""

    def __init__(
        self,
        model: MinBertForMultitask | GraphModel,
        tokenizer: PreTrainedTokenizerBase,
        batch_tokens: int | None = None,
    ) -> None:
        if batch_tokens is not None and batch_tokens < 1:
            raise MinBertError("`batch_tokens` must be at least 1.")
        self.model = model if isinstance(model, GraphModel) else model.eval()
        self.config: MinBertConfig = model.config
        self.tokenizer = tokenizer
        self.tasks = self.config.all_tasks()
        complete_config(self.config, tokenizer)
        usual = CPU_BATCH_TOKENS if model.device.type == "cpu" else GPU_BATCH_TOKENS
        self.batch_tokens = batch_tokens or (GRAPH_BATCH_TOKENS if isinstance(model, GraphModel) else usual)
        self._tokenize = RowTokenizer(tokenizer, self.config.max_tokens)
        self._told_of_truncation = False

    @classmethod
    def from_pretrained(
        cls, name: str | Path, device: str | None = None, batch_tokens: int | None = None, **hub_options: Any
    ) -> Self:
        """Load a folder or a Hub repo, onto the GPU if there is one. `hub_options` are `revision`, `token` and such."""
        config = MinBertConfig.from_pretrained(name, **hub_options)
        if config.onnx:
            if device not in (None, "cpu"):
                raise MinBertError(f"An ONNX export runs on the CPU. For {device!r}, load the model that it came from.")
            model = GraphModel.from_pretrained(name, config, **hub_options)
        else:
            model = _on_device(MinBertForMultitask.from_pretrained(name, **hub_options), device)
        return cls(model, load_tokenizer(name, config, **hub_options), batch_tokens)

    @property
    def max_tokens(self) -> int:
        return self._tokenize.max_tokens

    def task(self, name: str | None = None) -> Task:
        """The task of this name, or the model's default."""
        return self.tasks.get(name or "") or self.config.get_task(name)

    def torch_model(self, purpose: str) -> MinBertForMultitask:
        if isinstance(self.model, GraphModel):
            raise MinBertError(f"An ONNX export cannot {purpose}. Name the model that it came from.")
        return self.model

    def predict(self, task: str, inputs: Iterable[Any], top_k: int | None = None) -> list[dict[str, Any]]:
        """For each text or pair, `label`, its probability `score` and `probabilities`; or a regression `score`.

        With `top_k`, `probabilities` holds only that many classes, the likeliest first. An input that is empty, or of
        which the vocabulary knows nothing, gets None for each of these, and a `problem`.
        """
        spec = self.task(task)
        if top_k is not None and (type(top_k) is not int or top_k < 1):
            raise MinBertError(f"`top_k` must be a whole number of at least 1, not {top_k!r}.")
        rows = as_rows(inputs, spec.pair, f"Task {spec.name!r}")
        results, size = [], LOGITS_AT_ONCE // spec.outputs
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            tokens = self._tokens(part)
            guesses = answers(spec, self._logits_of_rows(spec, tokens), top_k)
            for guess, problem in zip(guesses, self._tokenize.problems(part, tokens), strict=True):
                results.append(guess if problem is None else dict.fromkeys(guess) | {"problem": problem})
        return results

    def logits(self, task: str, inputs: Iterable[Any]) -> np.ndarray:
        """(inputs, classes), or (inputs, 1) scores: the head's raw outputs, also for an input with a problem."""
        spec = self.task(task)
        return self._logits_of_rows(spec, self._tokens(as_rows(inputs, spec.pair, f"Task {spec.name!r}")))

    @torch.no_grad()
    def embed(self, texts: Iterable[str], normalize: bool = False) -> np.ndarray:
        """(texts, hidden): the mean of each text's token vectors, scaled to length 1 with `normalize`."""
        distinct, places = self._tokens(as_rows(texts, False, "`embed`")).distinct()
        vectors = self.encode(distinct, "mean")
        return (F.normalize(vectors) if normalize else vectors).numpy()[places]

    def encode(self, texts: Sequences, pooling: Pooling) -> Tensor:
        """(texts, hidden) in float32, on the host."""
        return self._in_batches(texts, partial(self.model.vectors, pooling=pooling), self.config.hidden_size)

    def problems(self, inputs: Iterable[Any], pair: bool = False) -> list[Problem | None]:
        """For each text or pair, `empty` or `unreadable` if its logits and its embedding mean nothing; else None."""
        rows = as_rows(inputs, pair, "`problems`")
        return self._tokenize.problems(rows, self._tokenize(rows)[0])

    def _tokens(self, rows: list[Row]) -> Sequences:
        tokens, truncated = self._tokenize(rows)
        if truncated and not self._told_of_truncation:
            self._told_of_truncation = True
            logger.warning("Inputs of more than %d tokens are truncated to that length.", self.max_tokens)
        return tokens

    @torch.no_grad()
    def _logits_of_rows(self, task: Task, rows: Sequences) -> np.ndarray:
        if not len(rows):
            return np.empty((0, task.outputs), np.float32)
        texts, places = texts_of(task, rows, self.config).distinct()
        return self._logits(task, texts, torch.from_numpy(places)).numpy()

    def _logits(self, task: Task, texts: Sequences, places: Tensor) -> Tensor:
        """`texts` are distinct. `places` finds each row among them, or each half of a siamese task's pairs."""
        if task.siamese:
            return self._logits_of_vectors(task, texts, places)
        return self._in_batches(texts, partial(self.model.logits, task), task.outputs)[places]

    def _logits_of_vectors(self, task: Task, texts: Sequences, places: Tensor) -> Tensor:
        vectors, head, model = self.encode(texts, task.pooling), self.model.head(task), self.model
        parts = places.split(2 * HEAD_BATCH_ROWS)
        return torch.cat([head(vectors[part].to(model.device, model.dtype)).cpu() for part in parts])

    @torch.no_grad()
    def _in_batches(self, texts: Sequences, compute: Callable[[Sequences], Tensor], width: int) -> Tensor:
        results, batches = torch.empty(len(texts), width), texts.batches(self.batch_tokens)
        each = self.model.map if isinstance(self.model, GraphModel) else map
        for batch, result in zip(batches, each(lambda rows: compute(texts[rows]), batches), strict=True):
            results[batch] = result.to(results)
        return results


def _on_device(model: MinBertForMultitask, device: str | None) -> Any:
    try:
        return model.to(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
    except (RuntimeError, AssertionError) as error:  # torch asserts when it was built without the device
        raise MinBertError(f"Cannot use the device {device!r}: {error}") from None


def answers(task: Task, logits: np.ndarray, top_k: int | None) -> list[dict[str, Any]]:
    if task.labels is None:
        return [{"score": score} for score in logits[:, 0].tolist()]
    labels, probabilities = task.labels, torch.from_numpy(logits).softmax(1)
    if top_k is None:
        by_class = [dict(zip(labels, row, strict=True)) for row in probabilities.tolist()]
    else:
        ranking = torch.from_numpy(logits).argsort(dim=1, descending=True, stable=True)[:, :top_k]
        by_class = [
            {labels[number]: probability for number, probability in zip(numbers, row, strict=True)}
            for numbers, row in zip(ranking.tolist(), probabilities.gather(1, ranking).tolist(), strict=True)
        ]
    return [
        {"label": labels[best], "score": row[labels[best]], "probabilities": row}
        for best, row in zip(logits.argmax(1).tolist(), by_class, strict=True)
    ]
