"""The objective that trains a task's head on one of its sources."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minbert_hf.data.kinds import targets_of
from minbert_hf.data.sources import TrainingSet
from minbert_hf.model.modeling import MinBertForMultitask, encoder_inputs
from minbert_hf.model.sequences import Sequences
from minbert_hf.model.tasks import Task
from minbert_hf.training.objectives.base import Objective, Request
from minbert_hf.training.objectives.distillation import TeacherTargets
from minbert_hf.training.objectives.materials import Materials
from minbert_hf.training.shards import Shard


@dataclass
class Supervised(Objective):
    """The task's loss against the labels, against a teacher, or both."""

    task: Task
    tokens: Sequences
    labels: np.ndarray | None  # (rows,); None if only a teacher labels them
    swapped: Sequences | None  # the same pairs in the other order, if each is shown in a random one
    class_sets: np.ndarray | None  # (labels, classes) if a label stands for several classes
    class_weights: np.ndarray | None  # (classes,)
    ordinal_smoothing: float
    teacher: TeacherTargets | None = None

    @property
    def lengths(self) -> np.ndarray:
        return self.tokens.lengths

    def request(self, model: MinBertForMultitask, shard: Shard, random: np.random.Generator) -> Request:
        def loss(vectors: Tensor) -> Tensor:
            logits = shard.gather(model.head(self.task)(vectors))
            return self._row_losses(logits, shard.all_rows).mean()

        texts = encoder_inputs(self.task, self._rows(shard, random), model.config)
        return Request(texts, self.task.pooling, loss)

    def _rows(self, shard: Shard, random: np.random.Generator) -> Sequences:
        rows = self.tokens[shard.rows]
        if self.swapped is None:
            return rows
        is_swapped = random.integers(2, size=len(shard.all_rows))[shard.positions]
        both_orders = Sequences.concatenate([rows, self.swapped[shard.rows]])
        return both_orders[np.arange(len(rows)) + is_swapped * len(rows)]

    def _row_losses(self, logits: Tensor, rows: np.ndarray) -> Tensor:
        if self.teacher is None:
            return self._label_losses(logits, rows)
        taught = self.teacher.losses(self.task, logits, rows)
        if self.labels is None:
            return taught
        return self.teacher.weight * taught + (1 - self.teacher.weight) * self._label_losses(logits, rows)

    def _label_losses(self, logits: Tensor, rows: np.ndarray) -> Tensor:
        assert self.labels is not None
        labels = self.labels[rows]
        if self.class_sets is not None:  # any class of the set is right: the loss is on their total probability
            is_right = torch.as_tensor(self.class_sets[labels.astype(int)], device=logits.device)
            return -logits.log_softmax(1).masked_fill(~is_right, -torch.inf).logsumexp(1)
        if self.ordinal_smoothing:
            targets = _ordinal_targets(labels, self.task.output.size, self.ordinal_smoothing)
            losses = F.cross_entropy(logits, logits.new_tensor(targets), reduction="none")
        else:
            losses = self.task.output.loss(logits, logits.new_tensor(labels), reduction="none")
        if self.class_weights is None:
            return losses
        return losses * logits.new_tensor(self.class_weights[labels.astype(int)])


def build_supervised(part: TrainingSet, materials: Materials) -> Supervised:
    """The objective for the rows of one training set, `part`."""
    spec = materials.recipe.tasks[part.task.name]
    tokens = materials.tokenize_and_report(part.name, part.examples.rows)
    swapped = None
    if spec.swap_pairs:
        swapped, _ = materials.tokenize([row[::-1] for row in part.examples.rows])
    return Supervised(
        task=part.task,
        tokens=tokens,
        labels=part.examples.labels if part.source.labelled else None,
        swapped=swapped,
        class_sets=part.class_sets,
        class_weights=_class_weights(part.task, materials),
        ordinal_smoothing=spec.ordinal_smoothing,
    )


def _class_weights(task: Task, materials: Materials) -> np.ndarray | None:
    stated = materials.recipe.tasks[task.name].class_weights
    classes = targets_of(task).classes
    if isinstance(stated, dict):
        return np.array([stated.get(name, 1.0) for name in classes])
    parts = materials.corpus.labelled_sets(task.name)
    if stated is None or not parts:
        return None
    labels = np.concatenate([part.examples.labels for part in parts]).astype(int)
    counts = np.bincount(labels, minlength=len(classes))
    return len(labels) / (np.count_nonzero(counts) * np.maximum(counts, 1))


def _ordinal_targets(labels: np.ndarray, classes: int, smoothing: float) -> np.ndarray:
    """(rows, classes) probabilities: each neighbour of the right class gets half of `smoothing`."""
    distances = np.abs(np.arange(classes) - labels[:, None])
    neighbours = (distances == 1) * smoothing / 2
    return neighbours + (distances == 0) * (1 - neighbours.sum(1, keepdims=True))
