"""Run a model that was exported to ONNX. `exporting/onnx` writes what this file reads.

The graph's inputs are the fields of a packed batch, and `pairs`. Its outputs are each text's mean vector, its first
vector, and the logits of every task. A head that reads one text or a joint pair gets one of those two vectors; a
siamese head gets the input `pairs`, and a span head the vector of every token.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers.utils import cached_file

from minbert_hf.model.backends import Backend
from minbert_hf.model.configuration import MinBertConfig
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.inputs import PackedInput
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.packing import Packing
from minbert_hf.model.pooling import Pooling, reads_first_token_only
from minbert_hf.model.sequences import Sequences
from minbert_hf.model.tasks import Task

GRAPH_FILE = "model.onnx"
AGREEMENT_FILE = "agreement.json"  # beside the graph: how close its answers are to the model's
MEAN_VECTORS = "vectors"
FIRST_VECTORS = "first_vectors"
BATCH_TOKENS = 512  # for one thread
BATCHES_FOR_EACH_THREAD = 3  # with fewer, the last batches would leave most threads idle


def graph_inputs(config: MinBertConfig, texts: Sequences, first_only: bool) -> dict[str, Tensor]:
    """The named tensors for a batch of `texts`, with outputs for all tokens or for the `first_only`."""
    # A graph cannot vary its number of grids, so there is one.
    packing = Packing.by_length(texts.lengths, torch.device("cpu"), first_only, one_grid=True)
    batch = PackedInput.of(texts, config, packing)
    last = batch.packing.last_layout
    return {
        "tokens": batch.tokens,
        "types": batch.types,
        "positions": batch.positions,
        "grid": last.keys.row_of_slot.view(last.keys.shapes[0]),
        "slots": last.keys.slot_of_row,
        "mask": last.masks[0][:, 0, 0],
        "output_rows": torch.arange(len(batch.tokens)) if last.query_rows is None else last.query_rows,
        "output_grid": last.queries.row_of_slot.view(last.queries.shapes[0]),
        "output_slots": last.queries.slot_of_row,
        "output_owners": batch.packing.outputs.owners,
        "output_counts": batch.packing.outputs.sizes,
        "pairs": torch.zeros(2, config.hidden_size),
    }


def output_names(config: MinBertConfig) -> list[str]:
    """The graph's outputs: the two vectors, then the logits of each task in `config`."""
    return [MEAN_VECTORS, FIRST_VECTORS, *(f"logits_{number}" for number in range(len(config.tasks)))]


class OnnxBackend(Backend):
    """Runs the graph in `file` on the CPU, with ONNX Runtime."""

    def __init__(self, config: MinBertConfig, file: str | Path, batch_tokens: int = BATCH_TOKENS) -> None:
        super().__init__(config, batch_tokens)
        self.file = Path(file).absolute()
        self.threads = torch.get_num_threads()  # which, unlike the runtime's own default, heeds CPU limits
        self.session = _open_session(self.file, self.threads)
        self._worker = threading.local()  # a worker thread's own `session`
        self._input_names = [entry.name for entry in self.session.get_inputs()]
        self._output_of = dict(zip(config.all_tasks(), output_names(config)[2:], strict=True))
        # A graph of format 1 has only the mean of the tokens that it computed, so it needs a pass for each pooling.
        self._pools_each_way = FIRST_VECTORS in [entry.name for entry in self.session.get_outputs()]

    def __reduce__(self) -> tuple[type, tuple[MinBertConfig, Path, int]]:
        """A session cannot be copied, so a copy opens the file again."""
        return type(self), (self.config, self.file, self.batch_tokens)

    @classmethod
    def load(
        cls, name: str | Path, config: MinBertConfig, device: str | None, dtype: torch.dtype | None, **hub_options: Any
    ) -> Self:
        if dtype not in (None, torch.float32):
            raise MinBertError("An ONNX export has its own precision. Leave `dtype` out.")
        if device not in (None, "cpu"):
            raise MinBertError(f"An ONNX export runs on the CPU. For {device!r}, load the model that it came from.")
        return cls(config, cached_file(str(name), GRAPH_FILE, **hub_options))

    def torch_model(self, purpose: str) -> MinBertForMultitask:
        raise MinBertError(f"An ONNX export cannot {purpose}. Name the model that it came from.")

    def batch_vectors(self, texts: Sequences, poolings: Sequence[Pooling]) -> list[Tensor]:
        """BERT's pooler is not applied here: in the graph it is a part of the heads that use it."""
        first = FIRST_VECTORS if self._pools_each_way else MEAN_VECTORS
        outputs = [first if reads_first_token_only(pooling) else MEAN_VECTORS for pooling in poolings]
        return self._encode(texts, outputs, poolings)

    def batch_logits(self, tasks: Sequence[Task], rows: Sequences) -> list[Tensor]:
        return self._encode(rows, [self._output_of[task.name] for task in tasks], [task.pooling for task in tasks])

    def head_logits(self, task: Task, vectors: Tensor) -> Tensor:
        """Only for a siamese task. The graph always runs whole, so the encoder gets one token to read."""
        idle = graph_inputs(self.config, Sequences.from_lists([[self.config.separator]]), first_only=True)
        (logits,) = self._run([self._output_of[task.name]], idle | {"pairs": vectors})
        return logits

    def map[T](self, compute: Callable[[np.ndarray], T], batches: list[np.ndarray]) -> Iterable[T]:
        """The threads share a few batches. Of many, each takes whole ones, and never waits for another thread."""
        if self.threads == 1 or len(batches) < BATCHES_FOR_EACH_THREAD * self.threads:
            return map(compute, batches)
        use_own_session = partial(setattr, self._worker, "session", self._one_thread_session)
        with ThreadPoolExecutor(self.threads, initializer=use_own_session) as pool:
            return list(pool.map(compute, batches))

    @cached_property
    def _one_thread_session(self) -> Any:
        return _open_session(self.file, threads=1)

    def _encode(self, texts: Sequences, outputs: list[str], poolings: Sequence[Pooling]) -> list[Tensor]:
        """The named `outputs` for a batch of `texts`. Each reads the vectors of one of the `poolings`."""
        first_only = [reads_first_token_only(pooling) for pooling in poolings]
        if self._pools_each_way or len(set(first_only)) == 1:
            return self._run(outputs, graph_inputs(self.config, texts, all(first_only)))
        passes = {only: self._run(outputs, graph_inputs(self.config, texts, only)) for only in (False, True)}
        return [passes[only][index] for index, only in enumerate(first_only)]

    def _run(self, outputs: list[str], inputs: dict[str, Tensor]) -> list[Tensor]:
        session = getattr(self._worker, "session", self.session)
        distinct = list(dict.fromkeys(outputs))
        results = session.run(distinct, {name: inputs[name].numpy() for name in self._input_names})
        return [torch.from_numpy(results[distinct.index(name)]) for name in outputs]


def _open_session(file: Path, threads: int) -> Any:
    try:
        import onnxruntime
    except ModuleNotFoundError:
        raise MinBertError("An ONNX model needs ONNX Runtime: pip install onnxruntime") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    cpu = torch.cpu.get_capabilities()
    if not (cpu.get("avx512_vnni") or cpu.get("avx_vnni")):  # without these, the fastest int8 kernels can overflow
        options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no narrower class
        raise MinBertError(f"Cannot load {file}: {error}") from None
