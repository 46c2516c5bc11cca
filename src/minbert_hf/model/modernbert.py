"""ModernBERT's layers (Warner et al. 2024), on packed tokens.

They normalise before each part, gate the feed-forward network, and rotate queries and keys by their position. In most
layers a token sees only its neighbours.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import attend
from .configuration import MinBertConfig
from .dropout import Dropout
from .encoder import Encoder
from .errors import MinBertError
from .inputs import PackedInput
from .linear import Linear
from .neighbours import neighbours_only
from .packing import Layout

GLOBAL = "full_attention"
LOCAL = "sliding_attention"


def new_norm(config: MinBertConfig) -> nn.LayerNorm:
    """A layer norm of this family, which as a rule has no bias."""
    return nn.LayerNorm(config.hidden_size, config.layer_norm_eps, bias=config.family_settings["norm_bias"])


class ModernEmbeddings(nn.Module):
    """Each token's word vector: a batch -> (tokens, hidden)."""

    def __init__(self, config: MinBertConfig) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size, padding_idx=config.pad_token_id)
        self.norm = new_norm(config)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, batch: PackedInput) -> Tensor:
        return self.dropout(self.norm(batch.word_vectors(self.word_embeddings)))


class Rotation(NamedTuple):
    """Rotary positions (Su et al. 2021). A head's two halves form pairs, and each pair turns at its own rate."""

    cos: Tensor  # (tokens, 1, size)
    sin: Tensor  # the same, and negative in the first half

    @classmethod
    def of(cls, positions: Tensor, size: int, base: float) -> Self:
        """For tokens at these `positions` and heads of this `size`. The slowest rate is about 1 / `base`."""
        rates = 1 / base ** (torch.arange(0, size, 2, dtype=torch.float32, device=positions.device) / size)
        angles = positions[:, None, None] * rates
        cos, sin = angles.cos(), angles.sin()
        return cls(torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1))

    def turn(self, rows: Tensor) -> Tensor:
        """(tokens, heads, size) `rows`, computed in float32."""
        first, second = rows.chunk(2, -1)
        return torch.addcmul(rows * self.cos, torch.cat([second, first], -1), self.sin).to(rows.dtype)


class RotaryAttention(nn.Module):
    """Multi-head attention and its projection: (tokens, hidden) -> (queries, hidden)."""

    def __init__(self, config: MinBertConfig) -> None:
        super().__init__()
        has_bias = config.family_settings["attention_bias"]
        self.by_head = (config.num_attention_heads, -1)
        self.Wqkv = Linear(config.hidden_size, 3 * config.hidden_size, has_bias)
        self.Wo = Linear(config.hidden_size, config.hidden_size, has_bias)
        self.dropout = Dropout(config.attention_probs_dropout_prob)

    def forward(self, hidden: Tensor, layout: Layout, rotation: Rotation) -> Tensor:
        query, key, value = (part.unflatten(1, self.by_head) for part in self.Wqkv(hidden).chunk(3, -1))
        query = layout.select_queries(rotation.turn(query))
        context = attend(query, rotation.turn(key), value, layout, self.dropout.p if self.training else 0.0)
        return self.dropout(self.Wo(context))


class GatedFeedForward(nn.Module):
    """One half of the first layer's outputs scales the other."""

    def __init__(self, config: MinBertConfig) -> None:
        super().__init__()
        has_bias = config.family_settings["mlp_bias"]
        self.Wi = Linear(config.hidden_size, 2 * config.intermediate_size, has_bias)
        self.activation = ACT2FN[config.hidden_act]
        self.dropout = Dropout(config.hidden_dropout_prob)
        self.Wo = Linear(config.intermediate_size, config.hidden_size, has_bias)

    def forward(self, hidden: Tensor) -> Tensor:
        values, gates = self.Wi(hidden).chunk(2, -1)
        return self.Wo(self.dropout(self.activation(values) * gates))


class ModernLayer(GradientCheckpointingLayer):
    """(tokens, hidden) -> (queries, hidden). The first layer's input is normalised already."""

    def __init__(self, config: MinBertConfig, depth: int) -> None:
        super().__init__()
        self.attn_norm = new_norm(config) if depth else nn.Identity()
        self.attn = RotaryAttention(config)
        self.mlp_norm = new_norm(config)
        self.mlp = GatedFeedForward(config)

    def forward(self, hidden: Tensor, layout: Layout, rotation: Rotation) -> Tensor:
        attended = layout.select_queries(hidden) + self.attn(self.attn_norm(hidden), layout, rotation)
        return attended + self.mlp(self.mlp_norm(attended))


class ModernEncoder(Encoder):
    """Global and local layers, each kind with its own rates of rotation."""

    token_blocks = (GatedFeedForward,)

    def __init__(self, config: MinBertConfig) -> None:
        super().__init__(config)
        settings = config.family_settings
        ropes = {kind: settings["rope_parameters"][kind] for kind in (GLOBAL, LOCAL)}
        if any(rope["rope_type"] != "default" for rope in ropes.values()):
            raise MinBertError("minBERT loads ModernBERT only with unscaled rotary positions.")
        self.output_norm = new_norm(config)
        self.bases = {kind: rope["rope_theta"] for kind, rope in ropes.items()}
        self.kinds = settings["layer_types"][: config.num_hidden_layers]
        self.radius = settings["local_attention"] // 2
        self.head_size = config.hidden_size // config.num_attention_heads

    def new_layer(self, config: MinBertConfig, depth: int) -> nn.Module:
        return ModernLayer(config, depth)

    def layer_arguments(self, batch: PackedInput) -> Iterable[tuple[Any, ...]]:
        local = batch.packing.changed(partial(neighbours_only, radius=self.radius))
        layouts = {GLOBAL: batch.packing.layouts(len(self.layer)), LOCAL: local.layouts(len(self.layer))}
        rotations = {kind: Rotation.of(batch.positions, self.head_size, base) for kind, base in self.bases.items()}
        return [(layouts[kind][depth], rotations[kind]) for depth, kind in enumerate(self.kinds)]


class PredictionHead(nn.Module):
    """The layer with which all of the family's stock heads begin. It takes the place of BERT's pooler."""

    def __init__(self, config: MinBertConfig) -> None:
        super().__init__()
        self.dense = Linear(config.hidden_size, config.hidden_size)
        self.activation = nn.GELU()
        self.norm = new_norm(config)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.norm(self.activation(self.dense(hidden)))
