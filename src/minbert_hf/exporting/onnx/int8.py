"""Turn the encoder's linear layers in a graph into 8-bit products.

A few input channels of BERT's layers are tens of times larger than the rest, and would leave those only a few of the
256 levels. So each channel is first divided by a power of its size, and the weights are multiplied by the same (Xiao et
al. 2023, SmoothQuant). The scales are fixed at export: a row's answer does not depend on the rest of its batch.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass
from torch import Tensor, nn

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.sequences import Sequences

SMOOTHING = 0.65  # 0 leaves the channels as they are, and 1 makes them all equally large
HEADROOM = 1.1  # for texts that go further than the calibration's

Ranges = dict[str, np.ndarray]  # by the name of a layer's weight: (2, inputs) each channel's lowest and highest value


def input_ranges(predictor: Predictor, weight_names: dict[nn.Module, str], texts: Sequences) -> Ranges:
    """The extremes of the inputs to the layers in `weight_names`, while the `predictor` reads these `texts`."""
    ranges: Ranges = {}

    def widen(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        low, high = ranges.get(weight_names[layer], (0.0, 0.0))
        least, most = torch.aminmax(inputs[0], dim=0)
        ranges[weight_names[layer]] = np.stack([np.minimum(low, least.numpy()), np.maximum(high, most.numpy())])

    hooks = [layer.register_forward_pre_hook(widen) for layer in weight_names]
    predictor.backend.vectors(texts, ["mean"])
    for hook in hooks:
        hook.remove()
    return ranges


def quantize(model: ir.Model, ranges: Ranges) -> None:
    """Replace each linear layer of the `model` that has `ranges` by an 8-bit product."""
    readers = defaultdict(list)  # query, key and value read one input, which is quantised once
    not_found = set(ranges)
    for node in model.graph:
        weight = node.inputs[1] if node.op_type == "Gemm" else None
        if weight is not None and weight.name in ranges:
            readers[node.inputs[0]].append(node)
            not_found.discard(weight.name)
    if not_found or not ranges:
        raise MinBertError(
            f"This release of torch has traced the encoder's linear layers in a form that we cannot quantise "
            f"({len(not_found)} of {len(ranges)} were not found). Export in float32, or with another release."
        )
    for rows, layers in readers.items():
        _quantize_readers(model.graph, rows, layers, ranges)
    model.opset_imports["com.microsoft"] = 1
    RemoveUnusedNodesPass()(model)


def _quantize_readers(graph: ir.Graph, rows: Any, layers: list[Any], ranges: Ranges) -> None:
    """Quantise the input `rows`, and the weights of the `layers` that read it."""

    def constant(name: str, values: Any, dtype: type = np.float32) -> ir.Value:
        tensor = ir.tensor(np.array(values, dtype, order="C"), name=name)
        value = ir.val(name, tensor.dtype, tensor.shape, const_value=tensor)  # type: ignore[arg-type]
        graph.register_initializer(value)
        return value

    extremes = ranges[layers[0].inputs[1].name]
    sizes = np.abs(extremes).max(0)
    divisors = sizes.clip(max(np.median(sizes), 1e-6)) ** SMOOTHING  # a channel that was quiet may not stay so
    low = (extremes[0] / divisors).min()
    high = (extremes[1] / divisors).max()
    step = max(HEADROOM * (high - low) / 255, 1e-8)
    scale = constant(f"{rows.name}.scale", step)
    zero = constant(f"{rows.name}.zero", min(np.ceil(-HEADROOM * low / step), 255), np.uint8)
    smoothed = ir.node("Mul", [rows, constant(f"{rows.name}.smoothing", 1 / divisors)])
    levels = ir.node("QuantizeLinear", [*smoothed.outputs, scale, zero])
    graph.insert_before(layers[0], [smoothed, levels])

    for layer in layers:
        _, weight, *bias = layer.inputs
        weights = weight.const_value.numpy() * divisors  # (outputs, inputs)
        steps = np.abs(weights).max(1).clip(1e-12) / 127
        integers = constant(f"{weight.name}.int8", (weights.T / steps).round(), np.int8)
        # Stated though it is zero: on a CPU without VNNI, ONNX Runtime 1.24 must shift it along with the weights.
        weight_zero = constant(f"{weight.name}.zero", np.zeros_like(steps), np.int8)
        inputs = [*levels.outputs, integers, scale, constant(f"{weight.name}.scale", steps), zero, weight_zero, *bias]
        product = ir.node("MatMulIntegerToFloat", inputs, domain="com.microsoft")
        ir.convenience.replace_nodes_and_values(graph, layer, [layer], [product], layer.outputs, product.outputs)
