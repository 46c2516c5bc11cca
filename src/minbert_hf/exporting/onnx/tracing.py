"""The encoder and all heads as one padding-free ONNX graph, traced from the modules that train."""

import logging
import math
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import onnx_ir as ir
import torch
import torch.nn.functional as F
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset23 as op
from torch import Tensor, nn

from minbert_hf.exporting.onnx.unpadding import take_padded_inputs
from minbert_hf.model.inputs import PackedInput
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.packing import Grids, Layout, Packing
from minbert_hf.model.pooling import Segments
from minbert_hf.model.tasks import Task
from minbert_hf.serving.onnx_backend import EMBEDDING, logits_output, pooled_output

OPSET = 23  # the first with an attention operator
MOST_TOKENS_FOR_WHOLE_SCORES = 1024
HIDDEN_SCORE = -1e9
# The names of each input's axes whose length may vary.
AXES = {
    **dict.fromkeys(("tokens", "types", "positions", "slots"), ("tokens",)),
    **dict.fromkeys(("grid", "mask"), ("texts", "width")),
    **dict.fromkeys(("output_rows", "output_slots", "output_owners"), ("outputs",)),
    "output_grid": ("texts", "output_width"),
    "output_counts": ("texts",),
    "given_rows": ("texts", "length"),
    "pair_rows": ("pair_texts",),
}
# In the example that is traced. The tracer would take an axis of length 1, or two of one length, for a rule.
SIZES = {"texts": 3, "width": 401, "length": 409, "tokens": 907, "outputs": 701, "output_width": 389, "pair_texts": 10}


class Graph(nn.Module):
    """What is traced: the `model`, on the fields of a packed batch. `unpadding.py` says what each is."""

    def __init__(self, model: MinBertForMultitask) -> None:
        super().__init__()
        self.model = model
        self.tasks = list(model.config.all_tasks().values())
        self.siamese_poolings = {pooled_output(task.pooling): task.pooling for task in self.tasks if task.siamese}

    def forward(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        encoded = self.model.bert.encode(_packed(inputs))
        pool = partial(encoded.segments.pool, encoded.hidden)
        results = []
        for task in self.tasks:
            vectors = pool(task.pooling)
            if task.siamese:
                vectors = vectors.index_select(0, inputs["pair_rows"])
            logits = _logits(self.model, task, vectors)
            results.append(F.pad(logits, (0, 0, 1, 0))[inputs["given_rows"]] if task.reads_tokens else logits)
        embedding = self.model.projection(pool(self.model.config.get_embedding().pooling))
        return [*results, embedding, *map(pool, self.siamese_poolings.values())]

    def output_names(self) -> list[str]:
        """Those of the results."""
        return [*map(logits_output, self.tasks), EMBEDDING, *self.siamese_poolings]

    def weight_names(self) -> dict[nn.Module, str]:
        """For each linear layer of the encoder, the name that its weight has in the graph."""
        names = {module: name for name, module in self.named_modules()}
        return {layer: f"{names[layer]}.weight" for layer in self.model.bert.linear_layers()}


class PairHeads(nn.Module):
    """The siamese heads of a `model` alone: (2 * pairs, hidden) pooled vectors -> the logits of each."""

    def __init__(self, model: MinBertForMultitask) -> None:
        super().__init__()
        self.model = model
        self.tasks = [task for task in model.config.all_tasks().values() if task.siamese]

    def forward(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        return [_logits(self.model, task, inputs["pooled"]) for task in self.tasks]


def trace(graph: Graph, has_token_types: bool) -> ir.Model:
    """The ONNX form of `graph`, for a tokenizer that `has_token_types` or not."""
    config = graph.model.config
    example = {name: torch.zeros([SIZES[axis] for axis in axes], dtype=torch.long) for name, axes in AXES.items()}
    example["mask"] = example["mask"].bool()
    attention = _long_attention if config.max_tokens > MOST_TOKENS_FOR_WHOLE_SCORES else _attention
    translations = {torch.ops.aten.scaled_dot_product_attention.default: attention}
    traced = _export(graph, example, AXES, graph.output_names(), translations)
    _use_flash_attention(traced)
    take_padded_inputs(traced, config, has_token_types)
    return ClearMetadataAndDocStringPass()(traced).model


def trace_pair_heads(heads: PairHeads) -> ir.Model:
    """The ONNX form of these `heads`."""
    example = {"pooled": torch.zeros(SIZES["pair_texts"], heads.model.config.hidden_size)}
    traced = _export(heads, example, {"pooled": ("pair_texts",)}, list(map(logits_output, heads.tasks)), {})
    return ClearMetadataAndDocStringPass()(traced).model


@torch.no_grad()  # a bias that needs a gradient would be traced with another attention kernel
def _export(
    module: nn.Module,
    example: dict[str, Tensor],
    axes: dict[str, tuple[str, ...]],
    outputs: list[str],
    translations: dict[Any, Any],
) -> ir.Model:
    """Its metadata holds the paths of the exporter's source files, and must be cleared."""
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)  # it misses torchvision
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            (example, {}),
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes=({name: dict(enumerate(axes[name])) for name in example},),
            opset_version=OPSET,
            custom_translation_table=translations,
            verbose=False,
        )
    assert program is not None
    return program.model


def _logits(model: MinBertForMultitask, task: Task, vectors: Tensor) -> Tensor:
    return model.head(task)(model.bert.apply_pooler(vectors, task.pooling))


class _GraphSegments(Segments):
    def mean(self, hidden: Tensor) -> Tensor:
        """As a product, which ONNX Runtime computes faster than a scatter."""
        is_own = self.owners == torch.arange(self.sizes.shape[0])[:, None]  # (texts, rows)
        return (is_own / self.sizes[:, None]) @ hidden


def _packed(inputs: dict[str, Tensor]) -> PackedInput:
    tokens = Grids.from_lines([inputs["grid"]], inputs["slots"])
    layout = Layout(keys=tokens, masks=[inputs["mask"][:, None, None]], queries=tokens)
    queries = Grids.from_lines([inputs["output_grid"]], inputs["output_slots"])
    last_layout = replace(layout, queries=queries, query_rows=inputs["output_rows"])
    packing = Packing(layout, last_layout, _GraphSegments(inputs["output_owners"], inputs["output_counts"]))
    return PackedInput(inputs["tokens"], inputs["types"], inputs["positions"], packing)


def _attention(query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0) -> Any:
    """ONNX Runtime's attention does not broadcast a mask over the queries, and can split the heads itself."""
    heads = query.shape[1]
    mask_shape = op.Concat(op.Shape(query, start=2, end=3), op.Constant(value_ints=[1]), axis=0)  # (queries, 1)
    # It would turn a boolean mask into numbers after the expansion, and so more slowly.
    mask = op.Expand(_as_addend(attn_mask, -math.inf), mask_shape)
    context = op.Attention(*map(_joined, (query, key, value)), mask, q_num_heads=heads, kv_num_heads=heads)[0]
    return _by_head(context, heads)


def _long_attention(query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0) -> Any:
    """ONNX Runtime has one kernel that never holds the whole matrix of scores, and that takes no mask.

    So a mask of the keys becomes one more number in each key, which a 1 in each query adds to the score.
    """
    if attn_mask.shape[2] != 1:  # a local layer, whose blocks are small
        return _attention(query, key, value, attn_mask)
    heads, size = query.shape[1], query.shape[3]
    addends = op.Transpose(_as_addend(attn_mask, HIDDEN_SCORE), perm=[0, 1, 3, 2])  # (texts, 1, width, 1)
    key = op.Concat(key, op.Expand(addends, [1, heads, 1, 1]), axis=3)
    query, value = (op.Pad(part, [0] * 7 + [1], op.Constant(value_float=1.0)) for part in (query, value))
    context = op.Attention(*map(_joined, (query, key, value)), q_num_heads=heads, kv_num_heads=heads, scale=size**-0.5)[
        0
    ]
    return op.Slice(_by_head(context, heads), [0], [size], [3])


def _use_flash_attention(model: ir.Model) -> None:
    """Give each attention without a mask to that kernel, which is behind one of ONNX Runtime's own operators."""
    for node in model.graph:
        if node.op_type == "Attention" and not any(node.inputs[3:]):
            attributes = {"num_heads": node.attributes["q_num_heads"].value, "scale": node.attributes["scale"].value}
            flash = ir.node("MultiHeadAttention", node.inputs[:3], attributes, domain="com.microsoft")
            ir.convenience.replace_nodes_and_values(model.graph, node, [node], [flash], node.outputs[:1], flash.outputs)
            model.opset_imports["com.microsoft"] = 1


def _as_addend(mask: Any, hidden: float) -> Any:
    if mask.dtype != ir.DataType.BOOL:
        return mask
    return op.Where(mask, op.Constant(value_float=0.0), op.Constant(value_float=hidden))


def _joined(grid: Any) -> Any:
    """To (texts, width, heads * size). This undoes the encoder's transpose, so that neither is run."""
    return op.Reshape(op.Transpose(grid, perm=[0, 2, 1, 3]), [0, 0, -1])


def _by_head(joined: Any, heads: int) -> Any:
    return op.Transpose(op.Reshape(joined, [0, 0, heads, -1]), perm=[0, 2, 1, 3])
