"""Multiple-negatives ranking: each first text must pick its own second text among those of the batch."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minbert_hf.recipes.sections import ObjectiveRecipe
from minbert_hf.training.objectives.contrastive import Contrastive, require_variety
from minbert_hf.training.objectives.materials import Materials

MATCHING = 0.8  # the closeness from which a pair is a match: the second of two classes, or the top fifth of a range


class Ranking(Contrastive):
    """Its rows are matching pairs."""

    def masked(self, rows: np.ndarray) -> np.ndarray:
        """A row that shares a text with this one holds a match for it, not a negative."""
        pairs = self.pairs[rows]
        shares_a_text = (pairs[:, None, :, None] == pairs[None, :, None, :]).any((2, 3))
        np.fill_diagonal(shares_a_text, False)
        return shares_a_text

    def batch_loss(self, similarities: Tensor, masked: Tensor) -> Tensor:
        logits = similarities.masked_fill(masked, -torch.inf)
        return F.cross_entropy(logits, torch.arange(len(logits), device=logits.device))


def build_ranking(name: str, spec: ObjectiveRecipe, materials: Materials) -> Ranking:
    """The objective `name`, on the matching pairs of the tasks in `spec`."""
    pairs, closeness = materials.graded_pairs(name, spec.tasks)
    matches = pairs[closeness >= MATCHING]
    texts, indices = materials.distinct_halves(name, matches)
    require_variety(name, indices)
    return Ranking(texts, indices, spec)
