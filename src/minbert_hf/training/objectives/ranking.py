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

    def batch_loss(self, similarities: Tensor, rows: np.ndarray) -> Tensor:
        return ranking_loss(similarities, self.pairs[rows])


def ranking_loss(similarities: Tensor, pairs: np.ndarray) -> Tensor:
    """Cross-entropy over the (rows, rows) `similarities`. `pairs` has a number for each of a row's two texts."""
    # A row that shares a text with this one holds a match for it, not a negative.
    shares_a_text = (pairs[:, None, :, None] == pairs[None, :, None, :]).any((2, 3))
    np.fill_diagonal(shares_a_text, False)
    logits = similarities.masked_fill(torch.as_tensor(shares_a_text, device=similarities.device), -torch.inf)
    return F.cross_entropy(logits, torch.arange(len(pairs), device=logits.device))


def build_ranking(name: str, spec: ObjectiveRecipe, materials: Materials) -> Ranking:
    """The objective `name`, on the matching pairs of the tasks in `spec`."""
    pairs, closeness = materials.graded_pairs(name, spec.tasks)
    matches = [pairs[index] for index in np.flatnonzero(closeness >= MATCHING)]
    texts, indices = materials.distinct_halves(name, matches)
    require_variety(name, indices)
    return Ranking(texts, indices, spec)
