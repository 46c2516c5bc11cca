"""BERT's layers, on packed tokens. Modules carry BERT's own names. RoBERTa and DistilBERT have the same layers."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import attend
from .configuration import MinBertConfig
from .dropout import Dropout
from .inputs import PackedInput
from .linear import Linear
from .packing import Layout
from .pooling import Segments

# A block is compiled again for each size of weights, for frozen weights, for a frozen input and for scoring.
MOST_COMPILED_VARIANTS = 64


class Embeddings(nn.Module):
    """The sum of each token's word, type and position vectors: a batch -> (tokens, hidden)."""

    def __init__(self, config: MinBertConfig) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size, padding_idx=config.pad_token_id)
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.token_type_embeddings = None
        if config.type_vocab_size:
            self.token_type_embeddings = nn.Embedding(config.type_vocab_size, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, batch: PackedInput) -> Tensor:
        summed = batch.word_vectors(self.word_embeddings)
        if self.token_type_embeddings is not None:
            summed = summed + self.token_type_embeddings(batch.types)
        return self.dropout(self.LayerNorm(summed + self.position_embeddings(batch.positions)))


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


class Pooler(Dense):
    """BERT's dense layer on `[CLS]`. In a family that has none, it is new."""

    def __init__(self, config: MinBertConfig) -> None:
        super().__init__(config.hidden_size, config.hidden_size, config.family.classifier.activation)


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


class Encoded(NamedTuple):
    """The encoder's result for a batch."""

    hidden: Tensor  # (outputs, hidden) of the last layer
    segments: Segments  # which of those rows belong to which sequence
    states: tuple[Tensor, ...]  # the embeddings and each layer's output, if they were asked for
    attentions: tuple[Tensor, ...]  # each layer's attention weights, if they were asked for


class Encoder(nn.Module):
    """The stack of layers, which are BERT's unless a subclass says otherwise."""

    token_blocks: tuple[type[nn.Module], ...] = (AddAndNorm, Dense)  # those that work token by token

    def __init__(self, config: MinBertConfig) -> None:
        super().__init__()
        self.layer = nn.ModuleList(self.new_layer(config, depth) for depth in range(config.num_hidden_layers))
        self.output_norm: nn.Module = nn.Identity()

    def forward(self, hidden: Tensor, batch: PackedInput, keep_states: bool) -> Encoded:
        states = []
        for layer, arguments in zip(self.layer, self.layer_arguments(batch), strict=True):
            if keep_states:
                states.append(hidden)
            hidden = layer(hidden, *arguments)
        hidden = self.output_norm(hidden)
        if keep_states:
            states.append(hidden)
        return Encoded(hidden, batch.packing.outputs, tuple(states), tuple(batch.packing.layout.attentions or ()))

    def new_layer(self, config: MinBertConfig, depth: int) -> nn.Module:
        """The layer at this `depth`, counted from 0."""
        return Layer(config)

    def layer_arguments(self, batch: PackedInput) -> Iterable[tuple[Any, ...]]:
        """For each layer, what it gets for this `batch` beside the hidden states."""
        return zip(batch.packing.layouts(len(self.layer)), strict=True)

    def shared_by_layers(self) -> list[nn.Module]:
        """Modules that every layer reads. They are trained as the embeddings are."""
        return []

    def parameters_without_effect(self) -> list[nn.Parameter]:
        """A key's bias shifts all of a query's scores alike, so its gradient is only rounding noise."""
        return [module.key.bias for module in self.modules() if isinstance(module, SelfAttention)]

    def compile_blocks(self) -> None:
        """`torch.compile` the `token_blocks`. Attention stays eager: its number of grids changes by batch."""
        settings = torch._dynamo.config
        settings.recompile_limit = max(settings.recompile_limit, MOST_COMPILED_VARIANTS)
        for block in self.layer.modules():
            if isinstance(block, self.token_blocks):
                block.compile(dynamic=True)
