"""Distillation: the loss against a teacher's outputs."""

from dataclasses import dataclass
from typing import assert_never

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from minbert_hf.model.kinds import Classification, Regression
from minbert_hf.model.tasks import Task


@dataclass(frozen=True)
class TeacherTargets:
    """What a teacher says of the rows of one stream."""

    logits: np.ndarray  # (rows, outputs); NaN for a row that the plan never draws
    weight: float  # the teacher's share of the loss on a labelled row
    temperature: float

    def losses(self, task: Task, logits: Tensor, rows: np.ndarray) -> Tensor:
        """(rows,) the loss of the student's `logits` for these `rows` of a `task`."""
        teacher = logits.new_tensor(self.logits[rows])
        match task.output:
            case Classification():
                return self._divergence(logits, teacher)
            case Regression():
                return task.output.loss(logits, teacher, reduction="none")
            case _:
                assert_never(task.output)

    def _divergence(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        """The square of the temperature keeps the gradient's size (Hinton et al. 2015)."""
        student = F.log_softmax(logits / self.temperature, 1)
        teacher = F.log_softmax(teacher_logits / self.temperature, 1)
        return F.kl_div(student, teacher, reduction="none", log_target=True).sum(1) * self.temperature**2
