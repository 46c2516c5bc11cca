"""The base of the objectives that shape the embeddings by comparing the pairs of a batch with each other."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.sequences import Sequences
from minbert_hf.recipes.sections import ObjectiveRecipe
from minbert_hf.training.objectives.base import Objective, Request
from minbert_hf.training.shards import Shard


@dataclass
class Contrastive(Objective):
    """A row is a pair of texts, each of which is encoded alone."""

    texts: Sequences  # each distinct one once
    pairs: np.ndarray  # (rows, 2) indices into `texts`
    spec: ObjectiveRecipe

    fewest_rows = 16

    @abstractmethod
    def masked(self, rows: np.ndarray) -> np.ndarray:
        """(rows, rows) true for the comparisons within a batch of `rows` that the loss leaves out."""

    @abstractmethod
    def batch_loss(self, similarities: Tensor, masked: Tensor) -> Tensor:
        """The loss of a batch. `similarities` holds each row's first text against each row's second."""

    @property
    def lengths(self) -> np.ndarray:
        return self.texts.lengths[self.pairs].sum(1)

    def request(self, model: MinBertForMultitask, shard: Shard, random: np.random.Generator) -> Request:
        targets = {"masked": torch.as_tensor(self.masked(shard.all_rows))}
        assert self.spec.pooling is not None
        return Request(self.texts[self.pairs[shard.rows].ravel()], self.spec.pooling, shard, targets)

    def loss(self, model: MinBertForMultitask, vectors: Tensor, request: Request) -> Tensor:
        if request.pooling == model.config.get_embedding().pooling:
            vectors = model.projection(vectors)
        by_pair = request.shard.gather(vectors.unflatten(0, (-1, 2)))  # (rows, 2, hidden)
        first, second = F.normalize(by_pair, dim=2).unbind(1)
        with torch.autocast(vectors.device.type, enabled=False):  # half precision cannot order close cosines
            similarities = first @ second.T / self.spec.temperature
        return self.batch_loss(similarities, request.targets["masked"])


def require_variety(name: str, compared: np.ndarray) -> None:
    """Refuse the objective `name` if what it has `compared` is alike in all rows: its loss would always be zero."""
    if (compared == compared[0]).all():
        raise MinBertError(f"The objective {name!r} compares rows, but its rows are all alike.")
