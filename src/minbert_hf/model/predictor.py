"""Texts in, answers out: texts -> token sequences -> a backend's logits -> the answers of the task's kind."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch.nn.functional as F
from transformers import PreTrainedTokenizerBase

from .backends import BACKENDS, Backend, TorchBackend
from .configuration import MinBertConfig
from .errors import MinBertError
from .kinds import Answer
from .modeling import MinBertForMultitask
from .sequences import Sequences
from .tasks import Task
from .texts import Row, as_rows
from .tokenization import Problem, RowTokenizer
from .vocabulary import complete_config, load_tokenizer

logger = logging.getLogger(__name__)

LOGITS_AT_ONCE = 1_000_000  # rows times classes


class Predictor:
    """Serves every task of a model, and its embeddings. Results come in the order of the inputs.

    An input is a text, or for a pair task `(first, second)` or `{"text": ..., "text_pair": ...}`.

    Args:
        model: A torch model, or another backend.
        tokenizer: The model's own.
        batch_tokens: About how many tokens go through the encoder at once. By default it suits the device.
    """

    def __init__(
        self, model: MinBertForMultitask | Backend, tokenizer: PreTrainedTokenizerBase, batch_tokens: int | None = None
    ) -> None:
        self.backend = model if isinstance(model, Backend) else TorchBackend(model)
        if batch_tokens is not None:
            if batch_tokens < 1:
                raise MinBertError("`batch_tokens` must be at least 1.")
            self.backend.batch_tokens = batch_tokens
        self.config = self.backend.config
        self.tasks = self.config.all_tasks()
        self.tokenizer = tokenizer
        complete_config(self.config, tokenizer)
        self.row_tokenizer = RowTokenizer(tokenizer, self.config.max_tokens)
        self._told_of_truncation = False

    @classmethod
    def from_pretrained(
        cls, name: str | Path, device: str | None = None, batch_tokens: int | None = None, **hub_options: Any
    ) -> Self:
        """Load a model or an ONNX export.

        Args:
            name: A folder or a Hub repo.
            device: Such as `cpu` or `cuda:1`. By default it is the GPU, if there is one.
            batch_tokens: As for the constructor.
            hub_options: `revision`, `token` and the like.
        """
        config = MinBertConfig.from_pretrained(name, **hub_options)
        if config.runtime not in BACKENDS:
            raise MinBertError(f"{name} is an export, which only the `Predictor` of the minbert_hf package can load.")
        backend = BACKENDS[config.runtime].load(name, config, device, **hub_options)
        return cls(backend, load_tokenizer(name, config, **hub_options), batch_tokens)

    @property
    def model(self) -> MinBertForMultitask:
        """The torch model."""
        return self.backend.torch_model("give its torch model")

    @property
    def max_tokens(self) -> int:
        """Longer inputs are cut to this many tokens."""
        return self.row_tokenizer.max_tokens

    def task(self, name: str | None = None) -> Task:
        """The task of this `name`, or the model's default."""
        if name in self.tasks:
            return self.tasks[name]
        return self.config.get_task(name)

    def predict(self, task: str, inputs: Iterable[Any], top_k: int | None = None) -> list[Answer]:
        """Answer each input.

        Args:
            task: The task's name.
            inputs: Texts or pairs.
            top_k: Keep the probabilities of only this many classes, the likeliest first.

        Returns:
            For a classification, the `label`, its probability `score`, and the `probabilities` by class. For a
            regression, the `score`. An input that is empty or unreadable gets None for each of these, and a `problem`.
        """
        spec = self.task(task)
        if top_k is not None and (type(top_k) is not int or top_k < 1):
            raise MinBertError(f"`top_k` must be a whole number of at least 1, not {top_k!r}.")
        rows = as_rows(inputs, spec.pair, f"Task {spec.name!r}")
        rows_at_once = LOGITS_AT_ONCE // spec.output.size
        answers = []
        for start in range(0, len(rows), rows_at_once):
            answers += self._answers(spec, rows[start : start + rows_at_once], top_k)
        return answers

    def logits(self, task: str, inputs: Iterable[Any]) -> np.ndarray:
        """The raw outputs of a `task` for `inputs`: (inputs, classes) or (inputs, 1). An empty input has them too."""
        spec = self.task(task)
        rows = as_rows(inputs, spec.pair, f"Task {spec.name!r}")
        return self.backend.logits(spec, self._tokenize(rows)).numpy()

    def embed(self, texts: Iterable[str], normalize: bool = False) -> np.ndarray:
        """(texts, hidden): the mean of each text's token vectors, scaled to length 1 with `normalize`."""
        distinct, indices = self._tokenize(as_rows(texts, False, "`embed`")).distinct()
        vectors = self.backend.vectors(distinct, "mean")
        if normalize:
            vectors = F.normalize(vectors)
        return vectors.numpy()[indices]

    def problems(self, inputs: Iterable[Any], pair: bool = False) -> list[Problem | None]:
        """For each text, or with `pair` each pair: `empty` or `unreadable` if its numbers mean nothing; else None."""
        return self.row_tokenizer.problems(as_rows(inputs, pair, "`problems`"))

    def _answers(self, task: Task, rows: list[Row], top_k: int | None) -> list[Answer]:
        tokens = self._tokenize(rows)
        answers = task.output.answers(self.backend.logits(task, tokens), top_k)
        for index, problem in enumerate(self.row_tokenizer.problems(rows, tokens)):
            if problem:
                answers[index] = dict.fromkeys(answers[index]) | {"problem": problem}
        return answers

    def _tokenize(self, rows: list[Row]) -> Sequences:
        tokens, truncated = self.row_tokenizer(rows)
        if truncated and not self._told_of_truncation:
            self._told_of_truncation = True
            logger.warning("Inputs of more than %d tokens are truncated to that length.", self.max_tokens)
        return tokens
