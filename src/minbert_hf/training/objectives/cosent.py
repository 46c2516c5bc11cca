"""CoSENT (Su 2022): order the cosines of pairs by their labels."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minbert_hf.recipes.sections import ObjectiveRecipe
from minbert_hf.training.objectives.contrastive import Contrastive, require_variety
from minbert_hf.training.objectives.materials import Materials


@dataclass
class CoSENT(Contrastive):
    """Penalises each pair whose cosine is above that of a pair with a higher label."""

    closeness: np.ndarray  # (rows,) by their labels

    def masked(self, rows: np.ndarray) -> np.ndarray:
        closeness = self.closeness[rows].astype(np.float32)  # equal labels from two scales differ in later digits
        return closeness[:, None] >= closeness[None, :]

    def batch_loss(self, similarities: Tensor, masked: Tensor) -> Tensor:
        own = similarities.diagonal()
        excess = (own[:, None] - own[None, :]).masked_fill(masked, -torch.inf)
        return F.pad(excess.flatten(), (1, 0)).logsumexp(0)  # log(1 + sum(exp(excess)))


def build_cosent(name: str, spec: ObjectiveRecipe, materials: Materials) -> CoSENT:
    """The objective `name`, on the labelled pairs of the tasks in `spec`."""
    pairs, closeness = materials.graded_pairs(name, spec.tasks)
    texts, indices = materials.distinct_halves(name, pairs)
    require_variety(name, closeness)
    return CoSENT(texts, indices, spec, closeness)
