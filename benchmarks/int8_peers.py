"""The stock classifier in int8, made with each runtime's own tools and served in sorted, padded batches."""

import os
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import Setting
from transformers import AutoModelForSequenceClassification, AutoTokenizer

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

BATCH = 8  # the fastest of 8, 16 and 32 for both runtimes
CALIBRATION_PAIRS = 32  # enough for timing

Feed = dict[str, np.ndarray]


def stock_graph(setting: Setting) -> Path:
    """Traced with eager attention and an additive mask, the form that the runtimes' optimisers expect."""
    path, folder = setting.folder / "stock.onnx", setting.stock
    model = AutoModelForSequenceClassification.from_pretrained(folder, attn_implementation="eager")

    class Classifier(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, input_ids: Any, token_type_ids: Any, attention_mask: Any) -> Any:
            mask = (1.0 - attention_mask.unsqueeze(1).unsqueeze(2).float()) * -10000.0
            return self.model(input_ids, attention_mask=mask, token_type_ids=token_type_ids).logits

    example = feed_of(AutoTokenizer.from_pretrained(folder), setting.pairs[:2])
    axes = {name: {0: "batch", 1: "length"} for name in example}
    with warnings.catch_warnings(action="ignore"):
        inputs = tuple(map(torch.from_numpy, example.values()))
        options = {"input_names": list(example), "dynamic_axes": axes, "opset_version": 17, "dynamo": False}
        torch.onnx.export(Classifier().eval(), inputs, path, **options)
    return path


def feed_of(tokenizer: Any, pairs: list) -> Feed:
    tokens = tokenizer(pairs, padding=True, truncation=True, return_token_type_ids=True, return_tensors="np")
    return {name: tokens[name] for name in ("input_ids", "token_type_ids", "attention_mask")}


def save_graphs(setting: Setting) -> None:
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    graph, fused = stock_graph(setting), setting.folder / "fused.onnx"
    optimize_model(str(graph), "bert").save_model_to_file(str(fused))
    floats = {"DefaultTensorType": 1}  # the type of the fused operators' outputs, which it cannot infer
    quantize_dynamic(fused, setting.folder / "runtime.onnx", per_channel=True, extra_options=floats)
    if "OpenVINO int8" in installed():
        import nncf
        import openvino

        tokenizer = AutoTokenizer.from_pretrained(setting.stock)
        feeds = nncf.Dataset([feed_of(tokenizer, [pair]) for pair in setting.pairs[-CALIBRATION_PAIRS:]])
        options = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": CALIBRATION_PAIRS}
        with redirect_stdout(sys.stderr):  # its progress bars
            model = nncf.quantize(openvino.convert_model(graph), feeds, **options)
        openvino.save_model(model, setting.folder / "openvino.xml", compress_to_fp16=False)


def in_sorted_batches(
    setting: Setting, run: Callable[[Feed], np.ndarray], size: int = BATCH
) -> Callable[[list], np.ndarray]:
    tokenizer = AutoTokenizer.from_pretrained(setting.stock)

    def answer(pairs: list) -> np.ndarray:
        order = np.argsort([len(ids) for ids in tokenizer(pairs).input_ids]) if len(pairs) > size else range(len(pairs))
        batches = [[pairs[row] for row in order[start : start + size]] for start in range(0, len(pairs), size)]
        return np.concatenate([run(feed_of(tokenizer, batch)) for batch in batches])[np.argsort(order)]

    return answer


def onnx_runtime(setting: Setting, pairs: bool) -> Callable[[list], np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(setting.folder / "runtime.onnx", options)
    return in_sorted_batches(setting, lambda feed: session.run(None, feed)[0])


def open_vino(setting: Setting, pairs: bool, copies: int = 1, batch: int = BATCH) -> Callable[[list], np.ndarray]:
    import openvino

    options = {"INFERENCE_NUM_THREADS": torch.get_num_threads()}
    models = [openvino.compile_model(setting.folder / "openvino.xml", "CPU", options) for _ in range(copies)]
    return in_sorted_batches(setting, lambda feed: np.hstack([model(feed)[0] for model in models]), batch)


def installed() -> dict[str, Callable]:
    return {"ONNX Runtime int8": onnx_runtime} | ({"OpenVINO int8": open_vino} if find_spec("nncf") else {})
