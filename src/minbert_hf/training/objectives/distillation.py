"""Distillation: the loss against a teacher's outputs."""

from dataclasses import dataclass
from typing import assert_never

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from minbert_hf.model.kinds import Classification, Multilabel, Regression, Spans
from minbert_hf.model.spans import TokenLogits, without_spaces
from minbert_hf.model.tasks import Task

NEGLIGIBLE = 20.0  # a logit this far below the others has no probability to speak of


@dataclass(frozen=True)
class TeacherTargets:
    """What a teacher says of the rows of one stream."""

    logits: np.ndarray  # (rows, outputs), or in a span task (tokens, tags); zeros where the plan never draws
    weight: float  # the teacher's share of the loss on a labelled row
    temperature: float

    def losses(self, task: Task, logits: Tensor, teacher: Tensor) -> Tensor:
        """The loss of each row of the student's `logits` for a `task`, against the same row of the `teacher`'s."""
        match task.output:
            case Classification() | Spans():
                return self._divergence(logits, teacher)
            case Multilabel():  # each label is a choice between two classes, of which one has the logit 0
                return self._divergence(F.pad(logits[..., None], (0, 1)), F.pad(teacher[..., None], (0, 1))).sum(1)
            case Regression():
                return task.output.loss(logits, teacher, reduction="none")
            case _:
                assert_never(task.output)

    def _divergence(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        """The square of the temperature keeps the gradient's size (Hinton et al. 2015)."""
        student = F.log_softmax(logits / self.temperature, -1)
        teacher = F.log_softmax(teacher_logits / self.temperature, -1)
        return F.kl_div(student, teacher, reduction="none", log_target=True).sum(-1) * self.temperature**2


def for_student_tokens(teacher: TokenLogits, offsets: np.ndarray) -> np.ndarray:
    """(tokens, tags) the `teacher`'s logits for a student whose tokens of the same text have these `offsets`.

    Each gets those of the teacher's token in which it starts. If it starts later than that one, it cannot begin an
    entity, so the probability of each `B-` tag goes to its `I-` tag.
    """
    if np.array_equal(teacher.offsets, offsets):
        return teacher.values
    if not len(teacher.values):
        return np.zeros((len(offsets), teacher.values.shape[1]), np.float32)
    starts = np.array([without_spaces(teacher.text, *pair)[0] for pair in offsets.tolist()], int)
    teacher_starts = np.array([without_spaces(teacher.text, *pair)[0] for pair in teacher.offsets.tolist()])
    sources = np.searchsorted(teacher.offsets[:, 1], starts, side="right").clip(max=len(teacher.values) - 1)
    logits = teacher.values[sources]
    is_later = starts > teacher_starts[sources]
    logits[is_later, 2::2] = np.logaddexp(logits[is_later, 1::2], logits[is_later, 2::2])
    logits[is_later, 1::2] = logits.min(initial=0) - NEGLIGIBLE
    return logits
