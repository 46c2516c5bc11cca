"""A model that was exported to ONNX, run by ONNX Runtime. `hub/onnx` writes what this file reads."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers.utils import cached_file

from .configuration import MinBertConfig
from .errors import MinBertError
from .packing import PackedInput
from .sequences import Sequences
from .tasks import Pooling, Task

GRAPH_FILE = "model.onnx"
CPU = torch.device("cpu")
BATCHES_FOR_EACH_THREAD = 3  # with fewer, the last batches would leave most threads idle


def graph_inputs(config: MinBertConfig, texts: Sequences, pooling: Pooling) -> dict[str, Tensor]:
    """A packed batch as named tensors. A graph cannot vary its number of grids, so there is one."""
    batch = PackedInput.of(texts, config, CPU, first_only=pooling != "mean", one_grid=True)
    tokens, outputs = batch.packing.tokens, batch.packing.outputs
    return {
        "tokens": batch.tokens,
        "types": batch.types,
        "positions": batch.positions,
        "grid": tokens.row_of_slot.view(tokens.shapes[0]),
        "slots": tokens.slot_of_row,
        "mask": batch.packing.masks[0][:, 0, 0],
        "output_rows": torch.arange(len(batch.tokens)) if outputs.rows is None else outputs.rows,
        "output_grid": outputs.grids.row_of_slot.view(outputs.grids.shapes[0]),
        "output_slots": outputs.grids.slot_of_row,
        "output_owners": outputs.owners,
        "output_counts": outputs.counts,
        "pairs": torch.zeros(2, config.hidden_size),
    }


def output_names(config: MinBertConfig) -> list[str]:
    return ["vectors", *(f"logits_{number}" for number in range(len(config.tasks)))]


def open_session(file: str | Path, threads: int) -> Any:
    try:
        runtime = import_module("onnxruntime")  # by name, or transformers would demand it for every model
    except ModuleNotFoundError:
        raise MinBertError("An ONNX model needs ONNX Runtime: pip install onnxruntime") from None
    options, cpu = runtime.SessionOptions(), torch.cpu.get_capabilities()
    options.intra_op_num_threads = threads
    if not (cpu.get("avx512_vnni") or cpu.get("avx_vnni")):  # without these, the fastest int8 kernels can overflow
        options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        return runtime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no narrower class
        raise MinBertError(f"Cannot load {file}: {error}") from None


class GraphModel:
    """What `Predictor` needs of a model. Joint heads read the batch's vectors; siamese heads read the input `pairs`."""

    device, dtype = CPU, torch.float32

    def __init__(self, config: MinBertConfig, file: str | Path) -> None:
        self.config, self.file = config, Path(file).absolute()
        self.threads = torch.get_num_threads()  # which, unlike the runtime's own default, heeds CPU limits
        self.session = open_session(file, self.threads)
        self._worker = threading.local()
        self.inputs = [entry.name for entry in self.session.get_inputs()]
        self.output_of = dict(zip(config.all_tasks(), output_names(config)[1:], strict=True))

    def __reduce__(self) -> tuple[type, tuple[MinBertConfig, str | Path]]:
        """A session cannot be copied, so a copy opens the file again."""
        return type(self), (self.config, self.file)

    @classmethod
    def from_pretrained(cls, name: str | Path, config: MinBertConfig, **hub_options: Any) -> Self:
        return cls(config, cached_file(str(name), GRAPH_FILE, **hub_options))

    def vectors(self, texts: Sequences, pooling: Pooling) -> Tensor:
        """As `MinBertModel.vectors`, but the pooler is a part of the heads that use it."""
        return self._run("vectors", graph_inputs(self.config, texts, pooling))

    def logits(self, task: Task, rows: Sequences) -> Tensor:
        """Of a joint task."""
        return self._run(self.output_of[task.name], graph_inputs(self.config, rows, task.pooling))

    def head(self, task: Task) -> Callable[[Tensor], Tensor]:
        """Of a siamese task. The graph runs whole, so the encoder gets one token to read."""
        idle = graph_inputs(self.config, Sequences.from_lists([[self.config.separator]]), "cls")
        return lambda pairs: self._run(self.output_of[task.name], idle | {"pairs": pairs})

    def map(self, compute: Callable[[np.ndarray], Tensor], batches: list[np.ndarray]) -> Iterable[Tensor]:
        """The threads share a few batches. Of many, each takes whole ones, and never waits for another thread."""
        if self.threads == 1 or len(batches) < BATCHES_FOR_EACH_THREAD * self.threads:
            return map(compute, batches)
        adopt = partial(setattr, self._worker, "session", self._one_thread_session)
        with ThreadPoolExecutor(self.threads, initializer=adopt) as pool:
            return list(pool.map(compute, batches))

    @cached_property
    def _one_thread_session(self) -> Any:
        return open_session(self.file, 1)

    def _run(self, output: str, inputs: dict[str, Tensor]) -> Tensor:
        session = getattr(self._worker, "session", self.session)
        return torch.from_numpy(session.run([output], {name: inputs[name].numpy() for name in self.inputs})[0])
