"""BERT's layers, on packed tokens. Modules carry the stock names, so stock checkpoints load as they are."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer

from .configuration import MinBertConfig
from .dropout import Dropout, dropout
from .packing import PackedInput, Packing


class Embeddings(nn.Module):
    def __init__(self, config: MinBertConfig) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size, padding_idx=config.pad_token_id)
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.token_type_embeddings = nn.Embedding(config.type_vocab_size, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, batch: PackedInput) -> Tensor:
        words = batch.tokens if batch.tokens.is_floating_point() else self.word_embeddings(batch.tokens)
        summed = words + self.token_type_embeddings(batch.types) + self.position_embeddings(batch.positions)
        return self.dropout(self.LayerNorm(summed))


class SelfAttention(nn.Module):
    def __init__(self, config: MinBertConfig) -> None:
        super().__init__()
        self.heads = config.num_attention_heads
        self.dropout_rate = config.attention_probs_dropout_prob
        self.query = nn.Linear(config.hidden_size, config.hidden_size)
        self.key = nn.Linear(config.hidden_size, config.hidden_size)
        self.value = nn.Linear(config.hidden_size, config.hidden_size)

    def forward(
        self, asking: Tensor, hidden: Tensor, packing: Packing, first_only: bool, keep_weights: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The tokens in `asking`, which are all or the first of each sequence, attend to those in `hidden`."""
        asking_grids = packing.firsts if first_only else packing.tokens
        queries = asking_grids.spread(self.query(asking).unflatten(1, (self.heads, -1)))
        keys = packing.tokens.spread(self.key(hidden).unflatten(1, (self.heads, -1)))
        values = packing.tokens.spread(self.value(hidden).unflatten(1, (self.heads, -1)))
        rate = self.dropout_rate if self.training else 0.0

        contexts = []
        for query, key, value, mask in zip(queries, keys, values, packing.masks, strict=True):
            if keep_weights or (rate and query.is_cpu):  # fused kernels hide the weights, and the CPU's has no dropout
                scores = (query @ key.mT).mul_(query.shape[-1] ** -0.5).add_(torch.where(mask, 0.0, -torch.inf))
                weights = dropout(scores.softmax(-1), rate)  # (sequences, heads, width, width)
                contexts.append(weights @ value)
            else:
                contexts.append(F.scaled_dot_product_attention(query, key, value, mask, rate))
        return asking_grids.collect(contexts), weights * mask.mT if keep_weights else None


class AddAndNorm(nn.Module):
    def __init__(self, config: MinBertConfig, input_size: int) -> None:
        super().__init__()
        self.dense = nn.Linear(input_size, config.hidden_size)
        self.dropout = Dropout(config.hidden_dropout_prob)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)

    def forward(self, update: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(self.dropout(self.dense(update)) + residual)


class Dense(nn.Module):
    def __init__(self, input_size: int, output_size: int, activation: str) -> None:
        super().__init__()
        self.dense = nn.Linear(input_size, output_size)
        self.activation = ACT2FN[activation]

    def forward(self, hidden: Tensor) -> Tensor:
        return self.activation(self.dense(hidden))


class Layer(GradientCheckpointingLayer):
    def __init__(self, config: MinBertConfig) -> None:
        super().__init__()
        self.attention = nn.ModuleDict(
            {"self": SelfAttention(config), "output": AddAndNorm(config, config.hidden_size)}
        )
        self.intermediate = Dense(config.hidden_size, config.intermediate_size, config.hidden_act)
        self.output = AddAndNorm(config, config.intermediate_size)

    def forward(
        self, hidden: Tensor, packing: Packing, first_only: bool, keep_weights: bool
    ) -> tuple[Tensor, Tensor | None]:
        asking = hidden.index_select(0, packing.starts) if first_only else hidden
        context, weights = self.attention["self"](asking, hidden, packing, first_only, keep_weights)
        attended = self.attention["output"](context, asking)
        return self.output(self.intermediate(attended), attended), weights


class Encoded(NamedTuple):
    last: Tensor  # (tokens, hidden), or (sequences, hidden) if only first tokens were asked for
    states: tuple[Tensor, ...]  # the embeddings and each layer's output, if asked for
    weights: tuple[Tensor, ...]  # each layer's attention weights, if asked for


class Encoder(nn.Module):
    def __init__(self, config: MinBertConfig) -> None:
        super().__init__()
        self.layer = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))

    def forward(
        self, hidden: Tensor, packing: Packing, first_only: bool, keep_states: bool, keep_weights: bool
    ) -> Encoded:
        """With `first_only`, the last layer computes its query and feed-forward for `[CLS]` alone."""
        states, all_weights = [hidden] if keep_states else [], []
        for depth, layer in enumerate(self.layer, start=1):
            hidden, weights = layer(hidden, packing, first_only and depth == len(self.layer), keep_weights)
            if keep_states:
                states.append(hidden)
            if keep_weights:
                all_weights.append(weights)
        return Encoded(hidden, tuple(states), tuple(all_weights))
