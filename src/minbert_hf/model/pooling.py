"""How the token vectors of a text become the one vector that a head reads."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

# `pooler` is `cls`, followed by BERT's shared dense layer.
TextPooling = Literal["cls", "mean", "pooler"]
# `tokens` pools nothing: its reader gets the vector of every token.
Pooling = Literal[TextPooling, "tokens"]


def reads_first_token_only(pooling: Pooling) -> bool:
    """Whether the last layer may skip all tokens but `[CLS]`."""
    return pooling in ("cls", "pooler")


@dataclass(frozen=True)
class Segments:
    """Which rows of the encoder's output belong to which sequence. Each sequence's rows are adjacent."""

    owners: Tensor  # (rows,) the sequence of each
    sizes: Tensor  # (sequences,) how many rows each has

    @classmethod
    def of(cls, sizes: np.ndarray) -> Self:
        """On the host, for sequences with so many rows each."""
        return cls(torch.as_tensor(np.arange(len(sizes)).repeat(sizes)), torch.as_tensor(sizes))

    def pool(self, hidden: Tensor, pooling: Pooling) -> Tensor:
        """(rows, hidden) -> (sequences, hidden), unless the `pooling` is `tokens`."""
        if pooling == "tokens":
            return hidden
        return self.first(hidden) if reads_first_token_only(pooling) else self.mean(hidden)

    def first(self, hidden: Tensor) -> Tensor:
        """The first row of each sequence."""
        starts = self.sizes.cumsum(0) - self.sizes
        return hidden.index_select(0, starts)

    def mean(self, hidden: Tensor) -> Tensor:
        """The mean of each sequence's rows, summed in float32."""
        sums = hidden.new_zeros(len(self.sizes), hidden.shape[1], dtype=torch.float32)
        sums = sums.index_add(0, self.owners, hidden.float())
        return (sums / self.sizes[:, None]).to(hidden.dtype)
