"""The encoder and all heads as one padding-free ONNX graph, traced from the modules that train."""

import logging
import math
import warnings
from dataclasses import replace
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset23 as op
from torch import Tensor, nn

from minbert_hf.model.inputs import PackedInput
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.packing import Grids, Layout, Packing
from minbert_hf.model.pooling import Segments
from minbert_hf.model.sequences import Sequences
from minbert_hf.serving.onnx_backend import graph_inputs, output_names

OPSET = 23  # the first with an attention operator
# The names of each input's axes whose length may vary.
AXES = {
    **dict.fromkeys(("tokens", "types", "positions", "slots"), ("tokens",)),
    **dict.fromkeys(("grid", "mask"), ("texts", "width")),
    **dict.fromkeys(("output_rows", "output_slots", "output_owners"), ("outputs",)),
    "output_grid": ("texts", "output_width"),
    "output_counts": ("texts",),
    "pairs": ("pair_texts",),
}


class Graph(nn.Module):
    """What is traced: the reverse of `graph_inputs`, then the `model`."""

    def __init__(self, model: MinBertForMultitask) -> None:
        super().__init__()
        self.model = model
        self.tasks = list(model.config.all_tasks().values())

    def forward(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        encoded = self.model.bert.encode(_packed(inputs))
        means = encoded.segments.mean(encoded.hidden)
        firsts = encoded.segments.first(encoded.hidden)
        by_pooling = {"mean": means, "cls": firsts, "pooler": firsts, "tokens": encoded.hidden}
        results = [means, firsts]
        for task in self.tasks:
            read = inputs["pairs"] if task.siamese else by_pooling[task.pooling]
            results.append(self.model.head(task)(self.model.bert.apply_pooler(read, task.pooling)))
        return results

    def weight_names(self) -> dict[nn.Module, str]:
        """For each linear layer of the encoder, the name that its weight has in the graph."""
        names = {module: name for name, module in self.named_modules()}
        return {layer: f"{names[layer]}.weight" for layer in self.model.bert.linear_layers()}


def trace(graph: Graph) -> ir.Model:
    """The ONNX form of `graph`."""
    config = graph.model.config
    # The tracer would take an axis of length 1, or one tensor under two names, for a rule.
    inputs = graph_inputs(config, Sequences.from_lists([[0] * length for length in (5, 4, 4)]), first_only=False)
    example = {name: tensor.clone() for name, tensor in inputs.items()} | {"pairs": torch.zeros(6, config.hidden_size)}
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)  # it misses torchvision
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph.eval(),
            (example, {}),
            input_names=list(example),
            output_names=output_names(config),
            dynamic_shapes=({name: dict(enumerate(AXES[name])) for name in example},),
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.scaled_dot_product_attention.default: _attention},
            verbose=False,
        )
    assert program is not None
    return ClearMetadataAndDocStringPass()(program.model).model  # they hold the paths of the exporter's source files


class _GraphSegments(Segments):
    def mean(self, hidden: Tensor) -> Tensor:
        """As a product, which ONNX Runtime computes faster than a scatter."""
        is_own = self.owners == torch.arange(self.sizes.shape[0])[:, None]  # (texts, rows)
        return (is_own / self.sizes[:, None]) @ hidden


def _packed(inputs: dict[str, Tensor]) -> PackedInput:
    tokens = _one_grid(inputs["grid"], inputs["slots"])
    layout = Layout(keys=tokens, masks=[inputs["mask"][:, None, None]], queries=tokens)
    queries = _one_grid(inputs["output_grid"], inputs["output_slots"])
    last_layout = replace(layout, queries=queries, query_rows=inputs["output_rows"])
    packing = Packing(layout, last_layout, _GraphSegments(inputs["output_owners"], inputs["output_counts"]))
    return PackedInput(inputs["tokens"], inputs["types"], inputs["positions"], packing)


def _one_grid(grid: Tensor, slot_of_row: Tensor) -> Grids:
    return Grids([(grid.shape[0], grid.shape[1])], grid.flatten(), slot_of_row)


def _attention(query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0) -> Any:
    """ONNX Runtime's attention does not broadcast a mask over the queries, and can split the heads itself.

    The transposes here undo the encoder's, so that neither is run.
    """
    heads = query.shape[1]
    swap = [0, 2, 1, 3]
    mask_shape = op.Concat(op.Shape(query, start=2, end=3), op.Constant(value_ints=[1]), axis=0)  # (queries, 1)
    # It would turn a boolean mask into this one, after the expansion and so more slowly.
    additive = op.Where(attn_mask, op.Constant(value_float=0.0), op.Constant(value_float=-math.inf))
    mask = op.Expand(additive, mask_shape)
    joined = [op.Reshape(op.Transpose(part, perm=swap), [0, 0, -1]) for part in (query, key, value)]
    context = op.Attention(*joined, mask, q_num_heads=heads, kv_num_heads=heads)[0]
    return op.Transpose(op.Reshape(context, [0, 0, heads, -1]), perm=swap)
