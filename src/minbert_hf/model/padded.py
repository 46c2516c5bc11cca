"""The usual padded `(batch, length)` arguments of a transformers model, and their way to the packed form and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .configuration import MinBertConfig
from .devices import send
from .errors import MinBertError
from .inputs import PackedInput, token_positions, token_types
from .packing import Packing
from .sequences import Sequences
from .tasks import Task


@dataclass(frozen=True)
class PaddedInput:
    """One batch as a caller gave it."""

    tokens: Tensor  # (batch, length) ids, or (batch, length, hidden) word vectors
    mask: Tensor  # (batch, length) true for real tokens
    types: Tensor | None = None
    positions: Tensor | None = None

    @classmethod
    def of(
        cls,
        input_ids: Tensor | None,
        attention_mask: Tensor | None,
        token_type_ids: Tensor | None,
        position_ids: Tensor | None,
        inputs_embeds: Tensor | None,
    ) -> Self:
        """Check the arguments of a model's `forward`."""
        if torch.jit.is_tracing() or torch.compiler.is_exporting():  # a trace would keep this batch's lengths for all
            raise MinBertError("This model cannot be traced. For ONNX, use `minbert export` or `minbert_hf.export`.")
        tokens = inputs_embeds if input_ids is None else input_ids
        if tokens is None or (input_ids is not None and inputs_embeds is not None):
            raise MinBertError("Pass exactly one of `input_ids` and `inputs_embeds`.")
        if attention_mask is None:
            attention_mask = torch.ones(tokens.shape[:2], device=tokens.device)
        if attention_mask.ndim != 2 or attention_mask.shape != tokens.shape[:2]:
            raise MinBertError("The input and `attention_mask` must both have the shape (batch, length).")
        padded = cls(tokens, attention_mask.bool(), token_type_ids, position_ids)
        if not padded._host_mask.size or not padded._lengths.all():
            raise MinBertError("The batch is empty, or `attention_mask` hides every token of a row.")
        return padded

    def for_task(self, task: Task, config: MinBertConfig) -> "PaddedInput":
        """Check that each row is what `task` takes. The pairs of a siamese task come apart, into two rows each."""
        separator = config.sep_token_id
        if task.siamese and (separator is None or not self._has_ids or self.positions is not None):
            raise MinBertError(
                f"Task {task.name!r} splits each pair at its separator. It needs `input_ids`, "
                "no `position_ids`, and `sep_token_id` in the config."
            )
        if separator is None or not self._has_ids:
            return self
        is_pair = self._sequences.count(separator) > 1
        if (is_pair != task.pair).any():
            raise MinBertError(
                f"Task {task.name!r} takes {task.takes} in each row. To use another head, load the model with "
                f"task=NAME; it has: {', '.join(config.all_tasks())}."
            )
        if not task.siamese:
            return self
        ids, mask = self._sequences.split_pairs(separator).padded()
        return PaddedInput(self.tokens.new_tensor(ids), self.mask.new_tensor(mask))

    def pack_as_stock(self, config: MinBertConfig, keep_attentions: bool) -> PackedInput:
        """For the bare encoder. Types and positions that the caller left out are those of the stock model."""
        positions = self._real(self._stock_positions(config) if self.positions is None else self.positions)
        types = torch.zeros_like(positions) if self.types is None else self._real(self.types)
        return self._packed(types, positions, config, keep_attentions, first_only=False)

    def pack_as_trained(self, config: MinBertConfig, keep_attentions: bool, first_only: bool) -> PackedInput:
        """For a head. What the caller left out is as in training, so the padding side cannot change an answer."""
        device = self.tokens.device
        if self.positions is None:
            positions = token_positions(self._lengths, config).to(device)
        else:
            positions = self._real(self.positions)
        if self.types is not None:
            types = self._real(self.types)
        elif self._has_ids:
            types = token_types(self._sequences, config).to(device)
        else:
            types = torch.zeros_like(positions)
        return self._packed(types, positions, config, keep_attentions, first_only)

    def unpack(self, rows: Tensor) -> Tensor:
        """(tokens, hidden) -> (batch, length, hidden), with zeros at padding."""
        return rows.new_zeros(*self.mask.shape, rows.shape[1]).masked_scatter(self.mask[..., None], rows)

    @cached_property
    def _host_mask(self) -> np.ndarray:
        return self.mask.cpu().numpy()

    @cached_property
    def _lengths(self) -> np.ndarray:
        return self._host_mask.sum(1)

    @cached_property
    def _sequences(self) -> Sequences:
        return Sequences(self.tokens.cpu().numpy()[self._host_mask], self._lengths)

    @property
    def _has_ids(self) -> bool:
        return self.tokens.ndim == 2

    def _real(self, values: Tensor) -> Tensor:
        """(batch, length), or one row for all -> (tokens,)."""
        return values.expand(self.mask.shape)[self.mask]

    def _stock_positions(self, config: MinBertConfig) -> Tensor:
        if config.family.positions_follow_padding_id and self._has_ids:
            is_word = self.tokens != config.pad_token_id
            return is_word.cumsum(1) * is_word + config.pad_token_id
        return torch.arange(self.mask.shape[1], device=self.mask.device) + config.first_position

    def _packed(
        self, types: Tensor, positions: Tensor, config: MinBertConfig, keep_attentions: bool, first_only: bool
    ) -> PackedInput:
        if positions.max() >= config.max_position_embeddings:
            raise MinBertError(f"The model reads at most {config.max_tokens} tokens. Tokenize with truncation=True.")
        # Hidden tokens within a text count toward the distances that some families use.
        has_gaps = (np.diff(self._host_mask, prepend=False).sum(1) > 2).any()
        if keep_attentions or has_gaps:
            packing = Packing.as_given(self._host_mask, keep_attentions)
        else:
            packing = Packing.by_length(self._lengths, self.tokens.device, first_only)
        return PackedInput(self.tokens[self.mask], types, positions, send(packing, self.tokens.device))
