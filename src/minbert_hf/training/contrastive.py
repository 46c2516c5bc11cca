"""Objectives that shape the embeddings by comparing the rows of a batch."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.sequences import Sequences
from minbert_hf.model.tasks import Pooling
from minbert_hf.training.objectives import Request
from minbert_hf.training.processes import Share


@dataclass
class Contrastive:
    """With `scores`, CoSENT. Without, multiple-negatives ranking, which on pairs of one text with itself is SimCSE."""

    texts: Sequences
    pairs: np.ndarray  # (rows, 2) places in `texts`, which holds each distinct text once
    scores: np.ndarray | None  # (rows,)
    pooling: Pooling
    temperature: float

    @property
    def costs(self) -> np.ndarray:
        return self.texts.lengths[self.pairs].sum(1)

    def can_learn(self) -> bool:
        """Without two rows that differ, the loss is zero in every batch."""
        compared = self.pairs if self.scores is None else self.scores
        return bool((compared != compared[0]).any())

    def request(self, model: MinBertForMultitask, share: Share, random: np.random.Generator) -> Request:
        def loss(vectors: Tensor) -> Tensor:
            first, second = F.normalize(share.gather(vectors.unflatten(0, (-1, 2))), dim=2).unbind(1)
            with torch.autocast(vectors.device.type, enabled=False):  # half precision cannot order close cosines
                similarities = first @ second.T / self.temperature
            if self.scores is None:
                return ranking_loss(similarities, self.pairs[share.batch])
            return cosent_loss(similarities.diagonal(), similarities.new_tensor(self.scores[share.batch]))

        return Request(self.texts[self.pairs[share.rows].ravel()], self.pooling, loss)


def cosent_loss(similarities: Tensor, scores: Tensor) -> Tensor:
    """Penalise each pair that is closer than one with a higher score (Su 2022)."""
    excess = similarities[:, None] - similarities[None, :]
    excess = excess.masked_fill(scores[:, None] >= scores[None, :], -torch.inf)
    return F.pad(excess.flatten(), (1, 0)).logsumexp(0)


def ranking_loss(similarities: Tensor, pairs: np.ndarray) -> Tensor:
    """Each first text must pick its own second text among the batch's. `similarities` is (rows, rows)."""
    # A row that shares a text with this one holds a match for it, not a negative.
    related = (pairs[:, None, :, None] == pairs[None, :, None, :]).any((2, 3))
    np.fill_diagonal(related, False)
    logits = similarities.masked_fill(torch.as_tensor(related, device=similarities.device), -torch.inf)
    return F.cross_entropy(logits, torch.arange(len(pairs), device=logits.device))
