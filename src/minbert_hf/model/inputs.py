"""What the encoder reads: real tokens only, with their types and positions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from .configuration import MinBertConfig
from .packing import Packing
from .sequences import Sequences, ranges


@dataclass(frozen=True)
class PackedInput:
    """One batch for the encoder."""

    tokens: Tensor  # (tokens,) ids, or (tokens, hidden) word vectors
    types: Tensor  # (tokens,)
    positions: Tensor  # (tokens,)
    packing: Packing

    @classmethod
    def of(cls, texts: Sequences, config: MinBertConfig, packing: Packing) -> Self:
        """The `texts` for the model of `config`, on the host."""
        tokens = torch.as_tensor(texts.ids, dtype=torch.long)
        return cls(tokens, token_types(texts, config), token_positions(texts.lengths, config), packing)

    def word_vectors(self, table: nn.Embedding) -> Tensor:
        """(tokens, hidden) from the `table`, unless the caller gave the vectors."""
        return self.tokens if self.tokens.is_floating_point() else table(self.tokens)


def token_types(texts: Sequences, config: MinBertConfig) -> Tensor:
    """(tokens,) 0, or in the second text of a pair the type that the tokenizer gives it."""
    types = np.zeros_like(texts.ids)
    if config.second_text_type and config.sep_token_id is not None:
        types = texts.in_second_text(config.sep_token_id) * config.second_text_type
    return torch.as_tensor(types, dtype=torch.long)


def token_positions(lengths: np.ndarray, config: MinBertConfig) -> Tensor:
    """(tokens,) each token's position within its sequence, for sequences of these `lengths`."""
    starts = np.full_like(lengths, config.first_position)
    return torch.as_tensor(ranges(starts, lengths), dtype=torch.long)
