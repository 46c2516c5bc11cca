"""BERT's layers, on packed tokens. Modules carry the stock names, so stock checkpoints load as they are."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer

from .configuration import MinBertConfig
from .dropout import Dropout, dropout
from .linear import Linear
from .packing import Grids, PackedInput, Packing

# cuDNN is left out: it makes a new plan for each shape, and most batches have shapes of their own.
ATTENTION_KERNELS = [
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
    SDPBackend.OVERRIDEABLE,
]
# A block is compiled again for each size of weights, for frozen weights, for a frozen input and for scoring.
MOST_COMPILED_VARIANTS = 64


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
        self.dropout = Dropout(config.attention_probs_dropout_prob)
        self.query = Linear(config.hidden_size, config.hidden_size)
        self.key = Linear(config.hidden_size, config.hidden_size)
        self.value = Linear(config.hidden_size, config.hidden_size)

    def forward(
        self, asking: Tensor, asking_grids: Grids, hidden: Tensor, packing: Packing, keep_weights: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The tokens in `asking`, which are some or all of those in `hidden`, attend to those in `hidden`."""
        query, key, value = self.query(asking), self.key(hidden), self.value(hidden)
        queries = self._by_head(query, asking_grids)
        keys, values = self._by_head(key, packing.tokens), self._by_head(value, packing.tokens)
        rate = self.dropout.p if self.training else 0.0
        with torch.autocast("cpu", enabled=False), sdpa_kernel(ATTENTION_KERNELS):
            grids = zip(queries, keys, values, packing.masks, strict=True)
            contexts, weights = zip(*(attend(*grid, rate, keep_weights) for grid in grids), strict=True)
        return asking_grids.collect([context.to(value.dtype) for context in contexts]), weights[0]

    def _by_head(self, rows: Tensor, grids: Grids) -> list[Tensor]:
        parts = grids.spread(rows.unflatten(1, (self.heads, -1)))
        # A CPU's half-precision kernels are up to three times slower than float32 on such small products.
        return [part.float() for part in parts] if rows.is_cpu and rows.dtype.itemsize < 4 else parts


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, rate: float, keep_weights: bool
) -> tuple[Tensor, Tensor | None]:
    """Attention within one grid of (sequences, heads, width, size)."""
    if not keep_weights and (query.is_cuda or not rate):  # fused kernels hide the weights; only CUDA's have dropout
        return F.scaled_dot_product_attention(query, key, value, mask, rate), None
    scores = (query @ key.mT).mul_(query.shape[-1] ** -0.5).add_(torch.where(mask, 0.0, -torch.inf))
    weights = dropout(scores.softmax(-1), rate)  # (sequences, heads, width, width)
    return weights @ value, weights * mask.mT if keep_weights else None


class AddAndNorm(nn.Module):
    def __init__(self, config: MinBertConfig, input_size: int) -> None:
        super().__init__()
        self.dense = Linear(input_size, config.hidden_size)
        self.dropout = Dropout(config.hidden_dropout_prob)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)

    def forward(self, update: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(self.dropout(self.dense(update)) + residual)


class Dense(nn.Module):
    def __init__(self, input_size: int, output_size: int, activation: str) -> None:
        super().__init__()
        self.dense = Linear(input_size, output_size)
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
        self, hidden: Tensor, packing: Packing, is_last: bool, keep_weights: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The last layer computes its query and feed-forward only for the outputs that are wanted."""
        asking, grids = hidden, packing.tokens
        if is_last and packing.outputs.rows is not None:
            asking, grids = hidden.index_select(0, packing.outputs.rows), packing.outputs.grids
        context, weights = self.attention["self"](asking, grids, hidden, packing, keep_weights)
        attended = self.attention["output"](context, asking)
        return self.output(self.intermediate(attended), attended), weights


class Encoded(NamedTuple):
    last: Tensor  # (outputs, hidden)
    states: tuple[Tensor, ...]  # the embeddings and each layer's output, if asked for
    weights: tuple[Tensor, ...]  # each layer's attention weights, if asked for


class Encoder(nn.Module):
    def __init__(self, config: MinBertConfig) -> None:
        super().__init__()
        self.layer = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))

    def compile_blocks(self) -> None:
        """`torch.compile` what works token by token. Attention stays eager: its number of grids changes by batch."""
        settings = torch._dynamo.config
        settings.recompile_limit = max(settings.recompile_limit, MOST_COMPILED_VARIANTS)
        for block in self.layer.modules():
            if isinstance(block, AddAndNorm | Dense):
                block.compile(dynamic=True)

    def forward(self, hidden: Tensor, packing: Packing, keep_states: bool, keep_weights: bool) -> Encoded:
        states, all_weights = [hidden] if keep_states else [], []
        for depth, layer in enumerate(self.layer, start=1):
            hidden, weights = layer(hidden, packing, depth == len(self.layer), keep_weights)
            if keep_states:
                states.append(hidden)
            if keep_weights:
                all_weights.append(weights)
        return Encoded(hidden, tuple(states), tuple(all_weights))
