"""Local attention, whose cost grows only in proportion to a text's length.

Each line of a grid is cut into blocks of queries. A block becomes a line of its own, with the keys that any of its
queries can reach. With blocks of 4 and a radius of 2:

    queries   a b c d              e f g h              i j k l
    keys      a b c d e f g h      c d e f g h i j      e f g h i j k l

The result is an ordinary `Layout`. It is computed with tensors, so an ONNX graph can do it too.
"""

from dataclasses import replace
from typing import Any

import torch

from .packing import Grids, Layout

BLOCK_QUERIES = 128


def neighbours_only(layout: Layout, radius: int) -> Layout:
    """The `layout` in which a query sees only keys that are at most `radius` tokens away."""
    query_grids = []
    key_grids = []
    masks = []
    new_slots = []  # for each slot of the queries' old grids
    first_slot = 0
    for queries, keys, mask in zip(layout.queries.lines(), layout.keys.lines(), layout.masks, strict=True):
        sequences, query_width = queries.shape
        key_width = keys.shape[1]
        # A caller who wants the attention weights gets each sequence's as one matrix.
        block: Any = torch.sym_min(query_width, BLOCK_QUERIES) if layout.attentions is None else query_width
        blocks = (query_width + BLOCK_QUERIES - 1) // BLOCK_QUERIES if layout.attentions is None else 1
        reach: Any = torch.sym_min(key_width, block + 2 * radius)

        starts = torch.arange(blocks, device=mask.device)[:, None] * block
        query_columns = (starts + torch.arange(block, device=mask.device)).clamp(max=query_width - 1)
        key_columns = (starts - radius).clamp(0, key_width - reach) + torch.arange(reach, device=mask.device)
        distances = (query_columns[:, :, None] - key_columns[:, None]).abs()  # (blocks, block, reach)
        is_real = mask[:, 0, 0][:, key_columns][:, :, None]  # (sequences, blocks, 1, reach)
        # An empty slot sees itself, since a softmax over nothing is not a number.
        is_seen = (distances <= radius) & (is_real | (distances == 0))

        query_grids.append(queries[:, query_columns].flatten(0, 1))
        key_grids.append(keys[:, key_columns].flatten(0, 1))
        masks.append(is_seen.flatten(0, 1)[:, None])
        line_starts = first_slot + torch.arange(sequences, device=mask.device)[:, None] * (blocks * block)
        new_slots.append((line_starts + torch.arange(query_width, device=mask.device)).flatten())
        first_slot += sequences * blocks * block

    slot_of_row = torch.cat(new_slots).index_select(0, layout.queries.slot_of_row)
    return replace(
        layout,
        queries=Grids.from_lines(query_grids, slot_of_row),
        keys=Grids.from_lines(key_grids, layout.keys.slot_of_row),  # which is never read, as keys are not unpadded
        score_masks=masks,
    )
