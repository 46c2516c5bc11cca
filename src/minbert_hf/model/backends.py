"""What `Predictor` needs of a model: vectors and logits for any number of token sequences.

The torch model is the backend here. The package adds one for ONNX graphs, and training one for a frozen encoder.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .configuration import MinBertConfig
from .errors import MinBertError
from .modeling import MinBertForMultitask, encoder_inputs
from .pooling import Pooling
from .sequences import Sequences
from .tasks import Task

# A CPU is fastest while a batch's activations stay in its cache; a GPU needs large batches to be busy.
CPU_BATCH_TOKENS = 1024
GPU_BATCH_TOKENS = 32_768
HEAD_BATCH_VECTORS = 8192  # an even number, so that no pair is divided


class Backend(ABC):
    """Sorts sequences into batches of about `batch_tokens` tokens. A subclass computes one batch.

    `logits` calls `batch_logits` for each batch, which is `batch_vectors` followed by `head_logits`.
    """

    def __init__(self, config: MinBertConfig, batch_tokens: int) -> None:
        self.config = config
        self.batch_tokens = batch_tokens

    @classmethod
    @abstractmethod
    def load(cls, name: str | Path, config: MinBertConfig, device: str | None, **hub_options: Any) -> Self:
        """Load the folder or repo `name`, whose `config` has been read, onto a `device`."""

    @abstractmethod
    def torch_model(self, purpose: str) -> MinBertForMultitask:
        """The model's weights. A backend that has none raises an error, which says that it cannot do `purpose`."""

    @abstractmethod
    def batch_vectors(self, texts: Sequences, pooling: Pooling) -> Tensor:
        """(texts, hidden) for one batch."""

    @abstractmethod
    def head_logits(self, task: Task, vectors: Tensor) -> Tensor:
        """The logits of `task` for a batch of pooled `vectors`."""

    def batch_logits(self, task: Task, rows: Sequences) -> Tensor:
        """(rows, outputs) for one batch of a task that is not siamese."""
        return self.head_logits(task, self.batch_vectors(rows, task.pooling))

    def map(self, compute: Callable[[np.ndarray], Tensor], batches: list[np.ndarray]) -> Iterable[Tensor]:
        """Call `compute` on each of the `batches`, in order. The ONNX backend spreads them over threads."""
        return map(compute, batches)

    def vectors(self, texts: Sequences, pooling: Pooling) -> Tensor:
        """(texts, hidden) in float32, on the host."""
        return self._in_batches(texts, lambda batch: self.batch_vectors(batch, pooling), self.config.hidden_size)

    def logits(self, task: Task, rows: Sequences) -> Tensor:
        """(rows, outputs) in float32, on the host. A repeated row, or text of a siamese pair, is encoded once."""
        if not len(rows):
            return torch.empty(0, task.output.size)
        if task.siamese:
            return self.logits_from_vectors(task, rows)
        distinct, indices = rows.distinct()
        return self._in_batches(distinct, lambda batch: self.batch_logits(task, batch), task.output.size)[indices]

    @torch.no_grad()
    def logits_from_vectors(self, task: Task, rows: Sequences) -> Tensor:
        """As `logits`, in two stages: first the vectors of all distinct texts, then the head."""
        distinct, indices = encoder_inputs(task, rows, self.config).distinct()
        vectors = self.vectors(distinct, task.pooling)
        parts = torch.from_numpy(indices).split(HEAD_BATCH_VECTORS)
        return torch.cat([self.head_logits(task, vectors[part]).cpu() for part in parts])

    @torch.no_grad()
    def _in_batches(self, texts: Sequences, compute: Callable[[Sequences], Tensor], width: int) -> Tensor:
        results = torch.empty(len(texts), width)
        batches = texts.batches(self.batch_tokens)
        outputs = self.map(lambda indices: compute(texts[indices]), batches)
        for indices, output in zip(batches, outputs, strict=True):
            results[indices] = output.to(results)
        return results


class TorchBackend(Backend):
    """Runs a `model` on the device where it lies, and puts it into evaluation mode."""

    def __init__(self, model: MinBertForMultitask) -> None:
        super().__init__(model.config, CPU_BATCH_TOKENS if model.device.type == "cpu" else GPU_BATCH_TOKENS)
        self.model = model.eval()

    @classmethod
    def load(cls, name: str | Path, config: MinBertConfig, device: str | None, **hub_options: Any) -> Self:
        model = MinBertForMultitask.from_pretrained(name, **hub_options)
        try:
            model.to(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        except (RuntimeError, AssertionError) as error:  # torch asserts when it was built without the device
            raise MinBertError(f"Cannot use the device {device!r}: {error}") from None
        return cls(model)

    def torch_model(self, purpose: str) -> MinBertForMultitask:
        return self.model

    def batch_vectors(self, texts: Sequences, pooling: Pooling) -> Tensor:
        return self.model.bert.vectors(texts, pooling)

    def head_logits(self, task: Task, vectors: Tensor) -> Tensor:
        return self.model.head(task)(vectors.to(self.model.device, self.model.dtype))


# By a config's `runtime`. Importing the package adds the ONNX backend, which saved models do not carry.
BACKENDS: dict[str, type[Backend]] = {"torch": TorchBackend}
