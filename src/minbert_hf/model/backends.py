"""What `Predictor` needs of a model: vectors and logits for any number of token sequences.

The torch model is the backend here. The package adds one for ONNX graphs, and training one for a frozen encoder.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from .configuration import MinBertConfig
from .devices import advising_on_memory, usable_device
from .modeling import MinBertForMultitask
from .pooling import Pooling
from .sequences import Sequences
from .tasks import Task

T = TypeVar("T")

# A CPU is fastest while a batch's activations stay in its cache; a GPU needs large batches to be busy.
CPU_BATCH_TOKENS = 1024
GPU_BATCH_TOKENS = 32_768
HEAD_BATCH_VECTORS = 8192  # an even number, so that no pair is divided
MEMORY_ADVICE = "Stop other programs that use it, or choose another `device`."


class Backend(ABC):
    """Sorts sequences into batches of about `batch_tokens` tokens. A subclass computes one batch.

    `logits` calls `batch_logits` for each batch, which is `batch_vectors` followed by `head_logits`. A batch passes
    through the encoder once, however many tasks or poolings read it.
    """

    threads = 1  # how many batches it can compute side by side, each `on_one_thread`

    def __init__(self, config: MinBertConfig, batch_tokens: int) -> None:
        self.config = config
        self.batch_tokens = batch_tokens

    @abstractmethod
    def torch_model(self, purpose: str) -> MinBertForMultitask:
        """The model's weights. A backend that has none raises an error, which says that it cannot do `purpose`."""

    @abstractmethod
    def batch_vectors(self, texts: Sequences, poolings: Sequence[Pooling]) -> list[Tensor]:
        """For each of the `poolings`, the (texts, hidden) vectors of one batch."""

    @abstractmethod
    def head_logits(self, task: Task, vectors: Tensor) -> Tensor:
        """The logits of `task` for a batch of pooled `vectors`."""

    @abstractmethod
    def embeddings(self, texts: Sequences) -> Tensor:
        """The (texts, size) sentence vectors of any number of `texts`, in float32 on the host."""

    def batch_logits(self, tasks: Sequence[Task], rows: Sequences) -> list[Tensor]:
        """For each of the `tasks`, none of which is siamese, the (rows, outputs) logits of one batch."""
        poolings = _poolings_of(tasks)
        vectors = dict(zip(poolings, self.batch_vectors(rows, poolings), strict=True))
        return [self.head_logits(task, vectors[task.pooling]) for task in tasks]

    def on_one_thread(self) -> AbstractContextManager[None]:
        """A context in which the calling thread computes its batches without the help of others."""
        return nullcontext()

    def map(self, compute: Callable[[np.ndarray], T], batches: list[np.ndarray]) -> Iterable[T]:
        """Call `compute` on each of the `batches`, in order. The ONNX backend spreads them over threads."""
        return map(compute, batches)

    def vectors(self, texts: Sequences, poolings: Sequence[Pooling]) -> list[Tensor]:
        """For each of the `poolings`, (texts, hidden) or (tokens, hidden), in float32 on the host."""
        shapes = [(pooling, self.config.hidden_size) for pooling in poolings]
        return self.in_batches(texts, lambda batch: self.batch_vectors(batch, poolings), shapes)

    def logits(self, tasks: Sequence[Task], rows: Sequences) -> dict[str, Tensor]:
        """By the name of each of the `tasks`, (rows, outputs) in float32 on the host; of spans, (tokens, outputs).

        A repeated row is encoded once. Siamese tasks read other sequences than joint ones, so they share a pass of
        their own, over each distinct text.
        """
        if not len(rows):
            return {task.name: torch.empty(0, task.output.size) for task in tasks}
        logits: dict[str, Tensor] = {}
        if joint := [task for task in tasks if not task.siamese]:
            logits |= self.joint_logits(joint, rows)
        if siamese := [task for task in tasks if task.siamese]:
            logits |= self.logits_from_vectors(siamese, rows.split_pairs(self.config.separator))
        return {task.name: logits[task.name] for task in tasks}

    def joint_logits(self, tasks: Sequence[Task], rows: Sequences) -> dict[str, Tensor]:
        """As `logits`, for `tasks` that read each of the `rows` whole."""
        distinct, indices = rows.distinct()
        shapes = [(task.pooling, task.output.size) for task in tasks]
        results = self.in_batches(distinct, lambda batch: self.batch_logits(tasks, batch), shapes)
        return {
            task.name: result[result_rows(distinct, indices, task.pooling)]
            for task, result in zip(tasks, results, strict=True)
        }

    @torch.no_grad()
    def logits_from_vectors(self, tasks: Sequence[Task], texts: Sequences) -> dict[str, Tensor]:
        """In two stages: first the vectors of all distinct `texts`, then the head of each of the `tasks`."""
        distinct, indices = texts.distinct()
        poolings = _poolings_of(tasks)
        vectors = dict(zip(poolings, self.vectors(distinct, poolings), strict=True))
        parts = torch.from_numpy(indices).split(HEAD_BATCH_VECTORS)
        return {
            task.name: torch.cat([self.head_logits(task, vectors[task.pooling][part]).cpu() for part in parts])
            for task in tasks
        }

    @torch.no_grad()
    @advising_on_memory(MEMORY_ADVICE)
    def in_batches(
        self, texts: Sequences, compute: Callable[[Sequences], list[Tensor]], shapes: list[tuple[Pooling, int]]
    ) -> list[Tensor]:
        """What `compute` gives for all `texts`. `shapes` has the pooling and the width of each of its tensors."""
        results = [torch.empty(len(texts.ids if pooling == "tokens" else texts), width) for pooling, width in shapes]
        batches = texts.batches(self.batch_tokens)
        computed = self.map(lambda indices: compute(texts[indices]), batches)
        for indices, outputs in zip(batches, computed, strict=True):
            for result, output, (pooling, _) in zip(results, outputs, shapes, strict=True):
                result[result_rows(texts, indices, pooling)] = output.to(result)
        return results


def result_rows(texts: Sequences, indices: np.ndarray, pooling: Pooling) -> np.ndarray:
    """Where the sequences at `indices` lie in a result for all `texts`, which has a row for each text or token."""
    return texts.token_indices(indices) if pooling == "tokens" else indices


def _poolings_of(tasks: Sequence[Task]) -> list[Pooling]:
    return list(dict.fromkeys(task.pooling for task in tasks))


class TorchBackend(Backend):
    """Runs a `model` on the device where it lies, and puts it into evaluation mode."""

    def __init__(self, model: MinBertForMultitask) -> None:
        super().__init__(model.config, CPU_BATCH_TOKENS if model.device.type == "cpu" else GPU_BATCH_TOKENS)
        self.model = model.eval()

    @classmethod
    def load(
        cls, name: str | Path, config: MinBertConfig, device: str | None, dtype: torch.dtype | None, **hub_options: Any
    ) -> Self:
        """Load the folder or repo `name`, whose `config` has been read, onto a `device`, to compute in `dtype`.

        `hub_options` are as for `Predictor.from_pretrained`.
        """
        target = usable_device(device)
        model = MinBertForMultitask.from_pretrained(name, **hub_options)
        with advising_on_memory(MEMORY_ADVICE):
            return cls(model.to(target, dtype))

    def torch_model(self, purpose: str) -> MinBertForMultitask:
        return self.model

    def batch_vectors(self, texts: Sequences, poolings: Sequence[Pooling]) -> list[Tensor]:
        return self.model.bert.vectors(texts, poolings)

    def head_logits(self, task: Task, vectors: Tensor) -> Tensor:
        return self.model.head(task)(vectors.to(self.model.device, self.model.dtype))

    @torch.no_grad()
    def embeddings(self, texts: Sequences) -> Tensor:
        (pooled,) = self.vectors(texts, [self.config.get_embedding().pooling])
        return torch.cat([self.model.projection(part).cpu() for part in pooled.split(HEAD_BATCH_VECTORS)])


# By a config's `runtime`, what loads a backend. The package adds those for ONNX, which saved models do not carry.
LOADERS: dict[str, Callable[..., Backend]] = {"torch": TorchBackend.load}
