"""The usual padded `(batch, length)` arguments of a transformers model, and their way to the packed form."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .configuration import MinBertConfig
from .errors import MinBertError
from .packing import PackedInput, Packing
from .sequences import Sequences
from .tasks import Task


@dataclass(frozen=True)
class PaddedInput:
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
    ) -> "PaddedInput":
        if torch.jit.is_tracing() or torch.compiler.is_exporting():  # a trace would keep this batch's lengths for all
            raise MinBertError("This model cannot be traced. For ONNX, run `minbert export MODEL --format onnx`.")
        tokens = inputs_embeds if input_ids is None else input_ids
        if tokens is None or (input_ids is not None and inputs_embeds is not None):
            raise MinBertError("Pass exactly one of `input_ids` and `inputs_embeds`.")
        mask = torch.ones(tokens.shape[:2], device=tokens.device) if attention_mask is None else attention_mask
        if mask.ndim != 2 or mask.shape != tokens.shape[:2]:
            raise MinBertError("The input and `attention_mask` must both have the shape (batch, length).")
        padded = cls(tokens, mask.bool(), token_type_ids, position_ids)
        if not padded.host_mask.size or not padded.host_mask.any(1).all():
            raise MinBertError("The batch is empty, or `attention_mask` hides every token of a row.")
        return padded

    @cached_property
    def host_mask(self) -> np.ndarray:
        return self.mask.cpu().numpy()

    @property
    def has_ids(self) -> bool:
        return self.tokens.ndim == 2

    def for_task(self, task: Task, config: MinBertConfig) -> "PaddedInput":
        """Check that each row is what the task takes, and arrange it as in training."""
        separator = config.sep_token_id
        if task.siamese and (separator is None or not self.has_ids or self.positions is not None):
            raise MinBertError(
                f"Task {task.name!r} splits each pair at its separator. It needs `input_ids`, "
                "no `position_ids`, and `sep_token_id` in the config."
            )
        padded = self
        if separator is not None and self.has_ids:
            rows = Sequences(self.tokens.cpu().numpy()[self.host_mask], self.host_mask.sum(1))
            if ((rows.count(separator) > 1) != task.pair).any():
                raise MinBertError(
                    f"Task {task.name!r} takes {task.takes} in each row. To use another head, load the model with "
                    f"task=NAME; it has: {', '.join(config.all_tasks())}."
                )
            if task.siamese:
                ids, mask = rows.split_pairs(separator).padded()
                padded = PaddedInput(self.tokens.new_tensor(ids), self.mask.new_tensor(mask))
            elif self.types is None and config.second_text_type:
                types = self.tokens.new_tensor(rows.segments(separator))
                padded = replace(self, types=torch.zeros_like(self.tokens).masked_scatter(self.mask, types))
        if padded.positions is None:  # counted over real tokens, so that the padding side cannot change an answer
            padded = replace(padded, positions=padded.mask.cumsum(1) - 1 + config.first_position)
        return padded

    def pack(self, config: MinBertConfig, keep_layout: bool, first_only: bool = False) -> PackedInput:
        device, lengths = self.tokens.device, self.host_mask.sum(1)
        positions = self._stock_positions(config) if self.positions is None else self.positions
        positions = positions.expand(self.mask.shape)[self.mask]
        if positions.max() >= config.max_position_embeddings:
            raise MinBertError(f"The model reads at most {config.max_tokens} tokens. Tokenize with truncation=True.")
        packing = (
            Packing.as_padded(self.host_mask, device) if keep_layout else Packing.by_length(lengths, device, first_only)
        )
        return PackedInput(
            tokens=self.tokens[self.mask],
            types=torch.zeros_like(positions) if self.types is None else self.types.expand(self.mask.shape)[self.mask],
            positions=positions,
            packing=packing,
        )

    def _stock_positions(self, config: MinBertConfig) -> Tensor:
        if config.encoder_type != "bert" and self.has_ids:
            is_word = self.tokens != config.pad_token_id
            return is_word.cumsum(1) * is_word + config.pad_token_id
        return torch.arange(self.mask.shape[1], device=self.mask.device) + config.first_position
