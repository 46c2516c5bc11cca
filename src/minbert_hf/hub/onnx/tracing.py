"""The encoder and all heads as one padding-free ONNX graph, traced from the modules that train."""

import logging
import warnings
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset23 as op
from torch import Tensor, nn

from minbert_hf.model.graph import graph_inputs, output_names
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.packing import Grids, Outputs, PackedInput, Packing
from minbert_hf.model.sequences import Sequences

OPSET = 23  # the first with an attention operator
AXES = {
    **dict.fromkeys(("tokens", "types", "positions", "slots"), ("tokens",)),
    **dict.fromkeys(("grid", "mask"), ("texts", "width")),
    **dict.fromkeys(("output_rows", "output_slots", "output_owners"), ("outputs",)),
    "output_grid": ("texts", "output_width"),
    "output_counts": ("texts",),
    "pairs": ("pair_texts",),
}


class Graph(nn.Module):
    """The reverse of `graph_inputs`, then the model."""

    def __init__(self, model: MinBertForMultitask) -> None:
        super().__init__()
        self.model = model
        self.tasks = list(model.config.all_tasks().values())

    def forward(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        def grids(grid: Tensor, slots: Tensor) -> Grids:
            return Grids([(grid.shape[0], grid.shape[1])], grid.flatten(), slots)

        bert = self.model.bert
        output_grids = grids(inputs["output_grid"], inputs["output_slots"])
        outputs = Outputs(inputs["output_rows"], output_grids, inputs["output_owners"], inputs["output_counts"])
        packing = Packing(grids(inputs["grid"], inputs["slots"]), [inputs["mask"][:, None, None]], outputs)
        hidden = bert.encode(PackedInput(inputs["tokens"], inputs["types"], inputs["positions"], packing)).last
        # The mean of each text's outputs, which may be `[CLS]` alone. A product is faster here than a scatter.
        is_own = outputs.owners == torch.arange(outputs.counts.shape[0])[:, None]
        vectors = (is_own / outputs.counts[:, None]) @ hidden
        results = [vectors]
        for task in self.tasks:
            read = inputs["pairs"] if task.siamese else vectors
            results.append(self.model.head(task)(bert.pooler(read) if task.pooling == "pooler" else read))
        return results


def attention(query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0) -> Any:
    """ONNX Runtime's attention does not broadcast a mask over the queries, and can split the heads itself.

    The transposes here undo the encoder's, so that neither is run.
    """
    heads, swap = query.shape[1], [0, 2, 1, 3]
    mask = op.Expand(attn_mask, op.Concat(op.Shape(query, start=2, end=3), op.Constant(value_ints=[1]), axis=0))
    joined = [op.Reshape(op.Transpose(part, perm=swap), [0, 0, -1]) for part in (query, key, value)]
    context = op.Attention(*joined, mask, q_num_heads=heads, kv_num_heads=heads)[0]
    return op.Transpose(op.Reshape(context, [0, 0, heads, -1]), perm=swap)


def trace(model: MinBertForMultitask) -> ir.Model:
    config = model.config
    # The tracer would take an axis of length 1, or one tensor under two names, for a rule.
    inputs = graph_inputs(config, Sequences.from_lists([[0] * length for length in (5, 4, 4)]), "mean")
    example = {name: tensor.clone() for name, tensor in inputs.items()} | {"pairs": torch.zeros(6, config.hidden_size)}
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)  # it misses torchvision
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            Graph(model).eval(),
            (example, {}),
            input_names=list(example),
            output_names=output_names(config),
            dynamic_shapes=({name: dict(enumerate(AXES[name])) for name in example},),
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.scaled_dot_product_attention.default: attention},
            verbose=False,
        )
    assert program is not None
    return ClearMetadataAndDocStringPass()(program.model).model  # they hold the paths of this machine's source files
