"""What an objective is, and the one that trains a task's head."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minbert_hf.model.heads import task_loss
from minbert_hf.model.modeling import MinBertForMultitask, texts_of
from minbert_hf.model.sequences import Sequences
from minbert_hf.model.tasks import Pooling, Task
from minbert_hf.training.processes import Share


class Request(NamedTuple):
    """Texts for the encoder, and what to make of its output. One pass serves the requests of several objectives."""

    texts: Sequences
    pooling: Pooling | None  # None asks for every token's vector
    loss: Callable[[Tensor], Tensor]  # -> the mean loss of the whole batch


class Objective(Protocol):
    @property
    def costs(self) -> np.ndarray:
        """(rows,) the tokens that the encoder reads for each row."""

    def request(self, model: MinBertForMultitask, share: Share, random: np.random.Generator) -> Request:
        """`random` gives the same numbers in every process."""


class Teaching(NamedTuple):
    logits: np.ndarray  # (rows, outputs) the teacher's
    weight: float
    temperature: float


@dataclass
class Supervised:
    task: Task
    tokens: Sequences
    labels: np.ndarray | None  # None: only the teacher speaks
    class_sets: np.ndarray | None = None  # (labels, classes) where a label stands for several classes
    class_weights: np.ndarray | None = None
    swapped: Sequences | None = None  # the same pairs in the other order
    ordinal_smoothing: float = 0.0
    teaching: Teaching | None = None

    @property
    def costs(self) -> np.ndarray:
        return self.tokens.lengths

    def request(self, model: MinBertForMultitask, share: Share, random: np.random.Generator) -> Request:
        def loss(vectors: Tensor) -> Tensor:
            return self.row_losses(share.gather(model.head(self.task)(vectors)), share.batch).mean()

        rows = self.tokens[share.rows]
        if self.swapped is not None:
            swap = random.integers(2, size=len(share.batch))[share.places]
            rows = Sequences.concatenate([rows, self.swapped[share.rows]])[np.arange(len(rows)) + swap * len(rows)]
        return Request(texts_of(self.task, rows, model.config), self.task.pooling, loss)

    def row_losses(self, logits: Tensor, rows: np.ndarray) -> Tensor:
        if self.teaching is None:
            return self._against_labels(logits, rows)
        teacher, weight, temperature = self.teaching
        taught = distillation_loss(self.task, logits, logits.new_tensor(teacher[rows]), temperature)
        return taught if self.labels is None else weight * taught + (1 - weight) * self._against_labels(logits, rows)

    def _against_labels(self, logits: Tensor, rows: np.ndarray) -> Tensor:
        assert self.labels is not None
        labels = self.labels[rows]
        if self.class_sets is not None:  # any class of the set is right: the loss is on their total probability
            allowed = torch.as_tensor(self.class_sets[labels.astype(int)], device=logits.device)
            return -logits.log_softmax(1).masked_fill(~allowed, -torch.inf).logsumexp(1)
        if self.ordinal_smoothing:
            targets = ordinal_targets(labels, self.task.outputs, self.ordinal_smoothing)
            losses = F.cross_entropy(logits, logits.new_tensor(targets), reduction="none")
        else:
            losses = task_loss(self.task, logits, logits.new_tensor(labels), reduction="none")
        if self.class_weights is None:
            return losses
        return losses * logits.new_tensor(self.class_weights[labels.astype(int)])


def ordinal_targets(labels: np.ndarray, classes: int, smoothing: float) -> np.ndarray:
    """(rows, classes) probabilities: each neighbour of the right class gets half of `smoothing`."""
    distances = np.abs(np.arange(classes) - labels[:, None])
    neighbours = (distances == 1) * smoothing / 2
    return neighbours + (distances == 0) * (1 - neighbours.sum(1, keepdims=True))


def distillation_loss(task: Task, logits: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """(rows,) The square of the temperature keeps the gradient's size (Hinton et al. 2015)."""
    if task.range is not None:
        return task_loss(task, logits, teacher, reduction="none")
    student, target = (F.log_softmax(values / temperature, 1) for values in (logits, teacher))
    return F.kl_div(student, target, reduction="none", log_target=True).sum(1) * temperature**2
