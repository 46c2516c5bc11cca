"""Run a model that was exported to ONNX. `exporting/onnx` writes what this file reads.

The graph takes a tokenizer's padded tensors, and gives `logits.TASK` for each task and `sentence_embedding`. Other
clients need no more than that. This one saves work in two ways: it marks the tokens whose output no head reads, and it
encodes each distinct text of siamese pairs once, for a second graph that holds only those heads.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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
from minbert_hf.model.inputs import token_types
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.pooling import Pooling, reads_first_token_only
from minbert_hf.model.sequences import Sequences
from minbert_hf.model.tasks import Task

GRAPH_FILE = "model.onnx"
PAIR_HEADS_FILE = "pair_heads.onnx"  # beside it, if the model has siamese tasks
AGREEMENT_FILE = "agreement.json"  # beside the graph: how close its answers are to the model's
BATCH_TOKENS = 512  # for one thread
BATCHES_FOR_EACH_THREAD = 3  # with fewer, the last batches would leave most threads idle

EMBEDDING = "sentence_embedding"
CONTEXT_ONLY = 2  # in `attention_mask`, for all but the first token of each text: the last layer then skips them


def logits_output(task: Task) -> str:
    """The name of the graph's output for a `task`."""
    return f"logits.{task.name}"


def pooled_output(pooling: Pooling) -> str:
    """That of the vectors which siamese heads with this `pooling` read. BERT's pooler is a part of those heads."""
    return "pooled.cls" if reads_first_token_only(pooling) else "pooled.mean"


class OnnxBackend(Backend):
    """Runs the graph in `file` on the CPU, with ONNX Runtime."""

    def __init__(self, config: MinBertConfig, file: str | Path, batch_tokens: int = BATCH_TOKENS) -> None:
        super().__init__(config, batch_tokens)
        self.file = Path(file).absolute()
        self.threads = torch.get_num_threads()  # which, unlike the runtime's own default, heeds CPU limits
        self.session = _open_session(self.file, self.threads)
        self.input_names = [entry.name for entry in self.session.get_inputs()]
        self._worker = threading.local()  # a worker thread's own `session`
        self._opening = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[MinBertConfig, Path, int]]:
        """A session cannot be copied, so a copy opens the file again."""
        return type(self), (self.config, self.file, self.batch_tokens)

    @classmethod
    def load(
        cls, name: str | Path, config: MinBertConfig, device: str | None, dtype: torch.dtype | None, **hub_options: Any
    ) -> Self:
        """Open the export `name`. `config`, `device`, `dtype` and `hub_options` are as for `TorchBackend.load`."""
        if dtype not in (None, torch.float32):
            raise MinBertError("An ONNX export has its own precision. Leave `dtype` out.")
        if device not in (None, "cpu"):
            raise MinBertError(f"An ONNX export runs on the CPU. For {device!r}, load the model that it came from.")
        if any(task.siamese for task in config.all_tasks().values()):
            cached_file(str(name), PAIR_HEADS_FILE, _raise_exceptions_for_missing_entries=False, **hub_options)
        return cls(config, cached_file(str(name), GRAPH_FILE, **hub_options))

    def torch_model(self, purpose: str) -> MinBertForMultitask:
        raise MinBertError(f"An ONNX export cannot {purpose}. Name the model that it came from.")

    def batch_vectors(self, texts: Sequences, poolings: Sequence[Pooling]) -> list[Tensor]:
        """Only those that a siamese head reads."""
        return self._encode(texts, list(map(pooled_output, poolings)), poolings)

    def batch_logits(self, tasks: Sequence[Task], rows: Sequences) -> list[Tensor]:
        return self._encode(rows, list(map(logits_output, tasks)), [task.pooling for task in tasks])

    def head_logits(self, task: Task, vectors: Tensor) -> Tensor:
        """Only for a siamese task."""
        (logits,) = self._pair_heads.run([logits_output(task)], {"pooled": vectors.numpy()})
        return torch.from_numpy(logits)

    def embeddings(self, texts: Sequences) -> Tensor:
        pooling = self.config.get_embedding().pooling
        compute = partial(self._encode, outputs=[EMBEDDING], poolings=[pooling])
        (vectors,) = self.in_batches(texts, compute, [(pooling, self.config.embedding_size)])
        return vectors

    def map[T](self, compute: Callable[[np.ndarray], T], batches: list[np.ndarray]) -> Iterable[T]:
        """The threads share a few batches. Of many, each takes whole ones, and never waits for another thread."""
        if self.threads == 1 or len(batches) < BATCHES_FOR_EACH_THREAD * self.threads:
            return map(compute, batches)

        def compute_alone(batch: np.ndarray) -> T:
            with self.on_one_thread():
                return compute(batch)

        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(compute_alone, batches))

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        with self._opening:
            self._worker.session = self._one_thread_session
        try:
            yield
        finally:
            del self._worker.session

    def run(self, outputs: list[str], inputs: dict[str, np.ndarray]) -> list[Tensor]:
        """The graph's `outputs` of these names, for its `inputs`."""
        session = getattr(self._worker, "session", self.session)
        distinct = list(dict.fromkeys(outputs))
        results = session.run(distinct, inputs)
        return [torch.from_numpy(results[distinct.index(name)]) for name in outputs]

    @cached_property
    def _one_thread_session(self) -> Any:
        return _open_session(self.file, threads=1)

    @cached_property
    def _pair_heads(self) -> Any:
        return _open_session(self.file.with_name(PAIR_HEADS_FILE), threads=1)

    def _encode(self, texts: Sequences, outputs: list[str], poolings: Sequence[Pooling]) -> list[Tensor]:
        """The named `outputs` for a batch of `texts`. Each reads the vectors of one of the `poolings`."""
        inputs = self._inputs(texts, all(map(reads_first_token_only, poolings)))
        is_real = torch.from_numpy(inputs["attention_mask"] > 0)
        results = zip(self.run(outputs, inputs), poolings, strict=True)
        return [result[is_real] if pooling == "tokens" else result for result, pooling in results]

    def _inputs(self, texts: Sequences, first_only: bool) -> dict[str, np.ndarray]:
        ids, mask = texts.padded()
        inputs = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
        if first_only:
            inputs["attention_mask"][:, 1:] *= CONTEXT_ONLY
        if "token_type_ids" in self.input_names:
            inputs["token_type_ids"] = np.zeros_like(ids)
            inputs["token_type_ids"][mask] = token_types(texts, self.config).numpy()
        return inputs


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
