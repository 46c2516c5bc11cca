"""The nodes at the start of a graph, which take a tokenizer's padded tensors to the packed form.

They do what `Packing.by_length` does on the host, with one grid. The padding may be on either side.
"""

from typing import Any, NamedTuple

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass
from onnxscript import GraphBuilder

from minbert_hf.model.configuration import MinBertConfig
from minbert_hf.serving.onnx_backend import CONTEXT_ONLY

INT64 = ir.DataType.INT64


class Grid(NamedTuple):
    """Sequences whose rows lie end to end, and their one padded grid."""

    starts: ir.Value  # (texts, 1) the first row of each
    mask: ir.Value  # (texts, width) true for the slots that hold a row
    row_of_slot: ir.Value  # (texts, width)
    slot_of_row: ir.Value  # (rows,)
    owners: ir.Value  # (rows,) the sequence of each
    columns: ir.Value  # (rows,) the place of each in its sequence


def take_padded_inputs(model: ir.Model, config: MinBertConfig, has_token_types: bool) -> None:
    """Replace the packed inputs of a traced `model` with this `config`. `has_token_types` is about its tokenizer."""
    graph = model.graph
    traced = list(graph.inputs)
    names = ["input_ids", "attention_mask", *["token_type_ids"] * has_token_types]
    padded = {name: ir.val(name, INT64, ["texts", "length"]) for name in names}
    builder = GraphBuilder(graph)
    builder.push_module("unpadding")
    packed = _packed(builder.op, config, padded)
    for value in traced:
        value.replace_all_uses_with(packed[str(value.name)])
    graph.inputs.clear()
    graph.inputs.extend(padded.values())
    graph.sort()
    RemoveUnusedNodesPass()(model)
    NameFixPass()(model)


def _packed(op: Any, config: MinBertConfig, padded: dict[str, ir.Value]) -> dict[str, ir.Value]:
    """By the names in `tracing.AXES`."""
    mask = op.Min(padded["attention_mask"], 1)
    counts = op.ReduceSum(mask, [1], keepdims=0)
    given_slots = _true_slots(op, mask)
    tokens = op.Gather(op.Reshape(padded["input_ids"], [-1]), given_slots)
    grid = _grid(op, counts)
    if "token_type_ids" in padded:
        is_second = op.Gather(op.Reshape(padded["token_type_ids"], [-1]), given_slots)
    else:
        separators = op.CumSum(op.Cast(op.Equal(padded["input_ids"], config.separator), to=INT64), 1, exclusive=1)
        is_second = op.Gather(op.Reshape(separators, [-1]), given_slots)

    output_counts = op.ReduceSum(op.Mod(padded["attention_mask"], CONTEXT_ONLY), [1], keepdims=0)
    outputs = _grid(op, output_counts)
    # For each given slot, 1 + its row among the outputs, or 0 if it is padding.
    given_rows = op.Reshape(op.CumSum(op.Reshape(mask, [-1]), 0), op.Shape(mask))
    return {
        "tokens": tokens,
        "types": op.Min(is_second, config.second_text_type or 0),
        "positions": op.Add(grid.columns, config.first_position),
        "grid": grid.row_of_slot,
        "slots": grid.slot_of_row,
        "mask": grid.mask,
        "output_rows": op.Add(op.Gather(op.Reshape(grid.starts, [-1]), outputs.owners), outputs.columns),
        "output_grid": outputs.row_of_slot,
        "output_slots": outputs.slot_of_row,
        "output_owners": outputs.owners,
        "output_counts": output_counts,
        "given_rows": op.Mul(op.Min(given_rows, op.Size(outputs.owners)), mask),
        "pair_rows": _pair_rows(op, op.Size(counts)),
    }


def _grid(op: Any, counts: ir.Value) -> Grid:
    """For sequences with (texts,) `counts` rows."""
    width = op.ReduceMax(counts, keepdims=0)
    columns = op.Range(0, width, 1)
    starts = op.Unsqueeze(op.CumSum(counts, 0, exclusive=1), [1])
    mask = op.Less(columns, op.Unsqueeze(counts, [1]))
    row_of_slot = op.Mul(op.Add(starts, columns), op.Cast(mask, to=INT64))
    slots = _true_slots(op, mask)
    return Grid(starts, mask, row_of_slot, slots, op.Div(slots, width), op.Mod(slots, width))


def _true_slots(op: Any, mask: ir.Value) -> ir.Value:
    return op.Reshape(op.NonZero(op.Reshape(mask, [-1])), [-1])


def _pair_rows(op: Any, count: ir.Value) -> ir.Value:
    """The numbers of `count` vectors. An odd one at the end is paired with itself."""
    even_count = op.Add(count, op.Mod(count, 2))
    return op.Min(op.Range(0, even_count, 1), op.Sub(count, 1))
