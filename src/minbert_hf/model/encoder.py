"""BERT's layers, on packed tokens. Modules carry the stock names, so stock checkpoints load as they are."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import attend
from .configuration import MinBertConfig
from .dropout import Dropout
from .inputs import PackedInput
from .linear import Linear
from .packing import Layout, Packing
from .pooling import Segments

# A block is compiled again for each size of weights, for frozen weights, for a frozen input and for scoring.
MOST_COMPILED_VARIANTS = 64


class Embeddings(nn.Module):
    """The sum of each token's word, type and position vectors: a batch -> (tokens, hidden)."""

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
    """Multi-head attention: (queries, hidden) and (tokens, hidden) -> (queries, hidden)."""

    def __init__(self, config: MinBertConfig) -> None:
        super().__init__()
        self.by_head = (config.num_attention_heads, -1)
        self.dropout = Dropout(config.attention_probs_dropout_prob)  # `attend` applies its rate
        self.query = Linear(config.hidden_size, config.hidden_size)
        self.key = Linear(config.hidden_size, config.hidden_size)
        self.value = Linear(config.hidden_size, config.hidden_size)

    def forward(self, query_states: Tensor, hidden: Tensor, layout: Layout) -> Tensor:
        query = self.query(query_states).unflatten(1, self.by_head)
        key = self.key(hidden).unflatten(1, self.by_head)
        value = self.value(hidden).unflatten(1, self.by_head)
        return attend(query, key, value, layout, self.dropout.p if self.training else 0.0)


class AddAndNorm(nn.Module):
    """Project an update to the hidden size, add it to the residual, and normalise the sum."""

    def __init__(self, config: MinBertConfig, input_size: int) -> None:
        super().__init__()
        self.dense = Linear(input_size, config.hidden_size)
        self.dropout = Dropout(config.hidden_dropout_prob)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)

    def forward(self, update: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(self.dropout(self.dense(update)) + residual)


class Dense(nn.Module):
    """A linear layer and its activation."""

    def __init__(self, input_size: int, output_size: int, activation: str) -> None:
        super().__init__()
        self.dense = Linear(input_size, output_size)
        self.activation = ACT2FN[activation]

    def forward(self, hidden: Tensor) -> Tensor:
        return self.activation(self.dense(hidden))


class Layer(GradientCheckpointingLayer):
    """Attention, then a feed-forward network: (tokens, hidden) -> (queries, hidden).

    Every token is a query, except in the last layer, which computes only the tokens whose output is wanted.
    """

    def __init__(self, config: MinBertConfig) -> None:
        super().__init__()
        self.attention = nn.ModuleDict(
            {"self": SelfAttention(config), "output": AddAndNorm(config, config.hidden_size)}
        )
        self.intermediate = Dense(config.hidden_size, config.intermediate_size, config.hidden_act)
        self.output = AddAndNorm(config, config.intermediate_size)

    def forward(self, hidden: Tensor, layout: Layout) -> Tensor:
        query_states = layout.select_queries(hidden)
        context = self.attention["self"](query_states, hidden, layout)
        attended = self.attention["output"](context, query_states)
        return self.output(self.intermediate(attended), attended)

    def parameters_without_effect(self) -> list[nn.Parameter]:
        """The key's bias shifts all of a query's scores alike, so its gradient is only rounding noise."""
        return [self.get_parameter("attention.self.key.bias")]


class Encoded(NamedTuple):
    """The encoder's result for a batch."""

    hidden: Tensor  # (outputs, hidden) of the last layer
    segments: Segments  # which of those rows belong to which sequence
    states: tuple[Tensor, ...]  # the embeddings and each layer's output, if they were asked for
    attentions: tuple[Tensor, ...]  # each layer's attention weights, if they were asked for


class Encoder(nn.Module):
    """The stack of layers."""

    def __init__(self, config: MinBertConfig) -> None:
        super().__init__()
        self.layer = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))

    def forward(self, hidden: Tensor, packing: Packing, keep_states: bool) -> Encoded:
        states = [hidden] if keep_states else []
        for layer in self.layer:
            is_last = layer is self.layer[-1]
            hidden = layer(hidden, packing.last_layout if is_last else packing.layout)
            if keep_states:
                states.append(hidden)
        return Encoded(hidden, packing.outputs, tuple(states), tuple(packing.layout.attentions or ()))

    def compile_blocks(self) -> None:
        """`torch.compile` what works token by token. Attention stays eager: its number of grids changes by batch."""
        settings = torch._dynamo.config
        settings.recompile_limit = max(settings.recompile_limit, MOST_COMPILED_VARIANTS)
        for block in self.layer.modules():
            if isinstance(block, AddAndNorm | Dense):
                block.compile(dynamic=True)
