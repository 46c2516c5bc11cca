"""The objective that trains a task's head on one of its sources."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minbert_hf.data.kinds import targets_of
from minbert_hf.data.sources import TrainingSet
from minbert_hf.model.kinds import IGNORED
from minbert_hf.model.modeling import MinBertForMultitask, encoder_inputs
from minbert_hf.model.sequences import Sequences, ranges
from minbert_hf.model.spans import tags_of
from minbert_hf.model.tasks import Task
from minbert_hf.training.objectives.base import Objective, Request
from minbert_hf.training.objectives.distillation import TeacherTargets
from minbert_hf.training.objectives.materials import Materials
from minbert_hf.training.objectives.shared_rows import SharedRows
from minbert_hf.training.shards import Shard


@dataclass
class Supervised(Objective):
    """The task's loss against the labels, against a teacher, or both.

    A row's loss is the sum over its labels or its tokens, so that a row weighs about the same in every kind of task.
    """

    task: Task
    tokens: Sequences  # the stream's rows
    has_target: np.ndarray  # (rows,) false for those that only other tasks label
    labels: np.ndarray | None  # by row, or in a span task by token; None if only a teacher labels them
    swapped: Sequences | None  # the same pairs in the other order, if each is shown in a random one
    class_sets: np.ndarray | None  # (labels, classes) if a label stands for several classes
    class_weights: np.ndarray | None  # (classes,)
    ordinal_smoothing: float
    logit_offsets: np.ndarray | None  # (classes,) added in training only, so that rare classes get wider margins
    window_shares: np.ndarray | None  # (rows,) if a long text has a row for each window, which together weigh as one
    teacher: TeacherTargets | None = None

    @property
    def lengths(self) -> np.ndarray:
        return self.tokens.lengths

    def rows_with_loss(self, rows: np.ndarray) -> int:
        return int(self.has_target[rows].sum())

    def request(self, model: MinBertForMultitask, shard: Shard, random: np.random.Generator) -> Request:
        texts = encoder_inputs(self.task, self._rows(shard, random), model.config)
        arrays = self._targets(shard.rows) | {"labelled_rows": np.flatnonzero(self.has_target[shard.all_rows])}
        return Request(texts, self.task.pooling, shard, {name: torch.as_tensor(one) for name, one in arrays.items()})

    def loss(self, model: MinBertForMultitask, vectors: Tensor, request: Request) -> Tensor:
        targets = request.targets
        losses = self._losses(model.head(self.task)(vectors), targets)
        if self.task.reads_tokens:
            of_words = losses.index_select(0, targets["words"])
            losses = losses.new_zeros(len(request.texts)).index_add(0, targets["row_of_word"], of_words)
        if self.window_shares is not None:
            losses = losses * targets["shares"]
        return request.shard.gather(losses).index_select(0, targets["labelled_rows"]).mean()

    def _rows(self, shard: Shard, random: np.random.Generator) -> Sequences:
        rows = self.tokens[shard.rows]
        if self.swapped is None:
            return rows
        is_swapped = random.integers(2, size=len(shard.all_rows))[shard.positions]
        both_orders = Sequences.concatenate([rows, self.swapped[shard.rows]])
        return both_orders[np.arange(len(rows)) + is_swapped * len(rows)]

    def _targets(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        targets = {}
        indices = rows
        if self.task.reads_tokens:
            indices = self.tokens.token_indices(rows)
            lengths = self.tokens.lengths[rows]
            targets["words"] = ranges(lengths.cumsum() - lengths + 1, lengths - 2)  # all but [CLS] and [SEP]
            targets["row_of_word"] = np.arange(len(rows)).repeat(lengths - 2)
        if self.teacher is not None:
            targets["teacher"] = self.teacher.logits[indices].astype(np.float32)
        if self.window_shares is not None:
            targets["shares"] = self.window_shares[rows]
        if self.logit_offsets is not None:
            targets["offsets"] = self.logit_offsets
        if self.labels is None:
            return targets
        labels = self.labels[indices]
        if self.class_sets is not None:
            return targets | {"is_right": self.class_sets[labels.astype(int)]}
        if self.class_weights is not None:
            targets["weights"] = self.class_weights[labels.astype(int)].astype(np.float32)
        if self.ordinal_smoothing:
            labels = _ordinal_targets(labels, self.task.output.size, self.ordinal_smoothing)
        return targets | {"labels": labels.astype(np.float32)}

    def _losses(self, logits: Tensor, targets: dict[str, Tensor]) -> Tensor:
        """One for each row of `logits`."""
        if self.teacher is None:
            return self._label_losses(logits, targets)
        taught = self.teacher.losses(self.task, logits, targets["teacher"])
        if self.labels is None:
            return taught
        return self.teacher.weight * taught + (1 - self.teacher.weight) * self._label_losses(logits, targets)

    def _label_losses(self, logits: Tensor, targets: dict[str, Tensor]) -> Tensor:
        if self.logit_offsets is not None:
            logits = logits + targets["offsets"]
        if self.class_sets is not None:  # any class of the set is right: the loss is on their total probability
            return -logits.log_softmax(1).masked_fill(~targets["is_right"], -torch.inf).logsumexp(1)
        if self.ordinal_smoothing:
            losses = F.cross_entropy(logits, targets["labels"], reduction="none")
        else:
            losses = self.task.output.loss(logits, targets["labels"], reduction="none").view(len(logits), -1).sum(1)
        return losses if self.class_weights is None else losses * targets["weights"]


def build_supervised(part: TrainingSet, shared: SharedRows, materials: Materials) -> Supervised:
    """The objective for one training set, `part`, whose rows are among the `shared` ones."""
    spec = materials.recipe.tasks[part.task.name]
    has_target = np.zeros(len(shared.tokens), bool)
    has_target[shared.sequences_read(part)] = True
    pools_windows = part.task.reads_whole and not part.task.reads_tokens
    return Supervised(
        task=part.task,
        tokens=shared.tokens,
        has_target=has_target,
        labels=_labels(part, shared) if part.source.labelled else None,
        swapped=shared.swapped if spec.swap_pairs else None,
        class_sets=part.class_sets,
        class_weights=_class_weights(part.task, materials),
        ordinal_smoothing=spec.ordinal_smoothing,
        logit_offsets=_logit_offsets(part.task, materials),
        window_shares=shared.windows.shares if shared.windows and pools_windows else None,
    )


def _labels(part: TrainingSet, shared: SharedRows) -> np.ndarray:
    rows = shared.rows_of(part)
    if not part.task.reads_tokens:
        return shared.by_sequence(rows, part.examples.labels)
    tags = map(tags_of, part.examples.labels, shared.offsets(rows), strict=True)
    return shared.by_token(rows, tags, filler=np.array(IGNORED, np.int32))


def _class_weights(task: Task, materials: Materials) -> np.ndarray | None:
    stated = materials.recipe.tasks[task.name].class_weights
    classes = targets_of(task).classes
    if isinstance(stated, dict):
        return np.array([stated.get(name, 1.0) for name in classes])
    counts = _class_counts(task, materials) if stated else None
    return None if counts is None else counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))


def _logit_offsets(task: Task, materials: Materials) -> np.ndarray | None:
    """Logit adjustment (Menon et al. 2021)."""
    strength = materials.recipe.tasks[task.name].logit_adjustment
    counts = _class_counts(task, materials) if strength else None
    return None if counts is None else (strength * np.log(np.maximum(counts, 1))).astype(np.float32)


def _class_counts(task: Task, materials: Materials) -> np.ndarray | None:
    """(classes,) the labelled training rows of each; None if the task has none."""
    labels = [part.examples.labels for part in materials.corpus.labelled_sets(task.name)]
    return np.bincount(np.concatenate(labels).astype(int), minlength=task.output.size) if labels else None


def _ordinal_targets(labels: np.ndarray, classes: int, smoothing: float) -> np.ndarray:
    """(rows, classes) probabilities: each neighbour of the right class gets half of `smoothing`."""
    distances = np.abs(np.arange(classes) - labels[:, None])
    neighbours = (distances == 1) * smoothing / 2
    return neighbours + (distances == 0) * (1 - neighbours.sum(1, keepdims=True))
