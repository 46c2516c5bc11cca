"""MPNet (Song et al. 2020): BERT's layers, whose attention scores get a learnt bias for the distance to each key."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from .configuration import MinBertConfig
from .encoder import Encoder
from .inputs import PackedInput
from .packing import Layout

BUCKETS_PER_SIDE = 16
EXACT_DISTANCES = 8  # have a bucket each. The other buckets grow wider, up to the next distance
FARTHEST_DISTANCE = 128


class MPNetEncoder(Encoder):
    """All layers add the same bias."""

    def __init__(self, config: MinBertConfig) -> None:
        super().__init__(config)
        buckets = config.family_settings["relative_attention_num_buckets"]
        self.relative_attention_bias = nn.Embedding(buckets, config.num_attention_heads)

    def layer_arguments(self, batch: PackedInput) -> Iterable[tuple[Any, ...]]:
        return zip(batch.packing.changed(self._with_bias).layouts(len(self.layer)), strict=True)

    def shared_by_layers(self) -> list[nn.Module]:
        return [self.relative_attention_bias]

    def _with_bias(self, layout: Layout) -> Layout:
        biases = []
        for (_, queries), (_, keys), mask in zip(layout.queries.shapes, layout.keys.shapes, layout.masks, strict=True):
            distances = torch.arange(keys, device=mask.device) - torch.arange(queries, device=mask.device)[:, None]
            bias = self.relative_attention_bias(_buckets(distances)).permute(2, 0, 1)  # (heads, queries, keys)
            biases.append(torch.where(mask, bias, -torch.inf).contiguous())
        return replace(layout, score_masks=biases)


def _buckets(distances: Tensor) -> Tensor:
    """The row of the bias table for each of the `distances` from a query to a key."""
    sizes = distances.abs()
    growth = torch.log(sizes.clamp(min=EXACT_DISTANCES) / EXACT_DISTANCES)
    growth = growth / math.log(FARTHEST_DISTANCE / EXACT_DISTANCES)  # from 0 to 1, and beyond
    # The addend keeps a distance on the border of two buckets in the upper one, however `log` rounds.
    far = EXACT_DISTANCES + (growth * (BUCKETS_PER_SIDE - EXACT_DISTANCES) + 1e-4).long()
    within_side = torch.where(sizes < EXACT_DISTANCES, sizes, far.clamp(max=BUCKETS_PER_SIDE - 1))
    return within_side + BUCKETS_PER_SIDE * (distances > 0)
