"""What every objective is: some rows, and a way from a batch of them to a loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.pooling import Pooling
from minbert_hf.model.sequences import Sequences
from minbert_hf.training.shards import Shard


@dataclass(frozen=True)
class Request:
    """Texts for the encoder, and all else that a loss needs. One pass serves the requests of several objectives.

    It is made on the host. Its tensors are on the device when the loss gets it.
    """

    texts: Sequences
    pooling: Pooling
    shard: Shard
    targets: dict[str, Tensor]


class Objective(ABC):
    """A loss on the rows of one stream. It never calls the encoder itself.

    Each source of a task has a `Supervised` one. The entries under a recipe's `objectives` are the others.
    """

    fewest_rows: ClassVar[int] = 1  # that a batch needs to be useful

    @property
    @abstractmethod
    def lengths(self) -> np.ndarray:
        """(rows,) the tokens that the encoder reads for each row."""

    @abstractmethod
    def request(self, model: MinBertForMultitask, shard: Shard, random: np.random.Generator) -> Request:
        """What to encode for one batch.

        Args:
            model: The one that is being trained.
            shard: The batch, and this process's part of it.
            random: Gives the same numbers in every process, so draw them for the whole batch.
        """

    @abstractmethod
    def loss(self, model: MinBertForMultitask, vectors: Tensor, request: Request) -> Tensor:
        """The mean loss of the whole batch, from the `vectors` that the encoder of `model` gave for a `request`."""

    def rows_with_loss(self, rows: np.ndarray) -> int:
        """Over how many of a batch's `rows` the loss is a mean. Tasks that share rows need not each label them all."""
        return len(rows)

    def modules(self) -> list[nn.Module]:
        """Weights of its own, which are trained and checkpointed, but are no part of the saved model."""
        return []
