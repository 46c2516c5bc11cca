"""Run an ONNX export of format 1, whose inputs are the fields of a packed batch.

Its outputs are `vectors`, the mean of the tokens that its last layer computed, and the logits of each task by number.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from minbert_hf.model.inputs import PackedInput
from minbert_hf.model.packing import Packing
from minbert_hf.model.pooling import Pooling, reads_first_token_only
from minbert_hf.model.sequences import Sequences
from minbert_hf.model.tasks import Task
from minbert_hf.serving.onnx_backend import OnnxBackend


class PackedGraphBackend(OnnxBackend):
    """Tasks that pool in different ways need a run each."""

    def batch_vectors(self, texts: Sequences, poolings: Sequence[Pooling]) -> list[Tensor]:
        return self._encode(texts, ["vectors"] * len(poolings), poolings)

    def batch_logits(self, tasks: Sequence[Task], rows: Sequences) -> list[Tensor]:
        return self._encode(rows, list(map(self._output_of, tasks)), [task.pooling for task in tasks])

    def head_logits(self, task: Task, vectors: Tensor) -> Tensor:
        idle = self._inputs(Sequences.from_lists([[self.config.separator]]), first_only=True)
        (logits,) = self.run([self._output_of(task)], idle | {"pairs": vectors.numpy()})
        return logits

    def embeddings(self, texts: Sequences) -> Tensor:
        (vectors,) = self.vectors(texts, ["mean"])
        return vectors

    def _output_of(self, task: Task) -> str:
        return f"logits_{list(self.config.all_tasks()).index(task.name)}"

    def _encode(self, texts: Sequences, outputs: list[str], poolings: Sequence[Pooling]) -> list[Tensor]:
        first_only = list(map(reads_first_token_only, poolings))
        runs = {only: self.run(outputs, self._inputs(texts, only)) for only in set(first_only)}
        return [runs[only][index] for index, only in enumerate(first_only)]

    def _inputs(self, texts: Sequences, first_only: bool) -> dict[str, np.ndarray]:
        packing = Packing.by_length(texts.lengths, torch.device("cpu"), first_only, one_grid=True)
        batch = PackedInput.of(texts, self.config, packing)
        last = packing.last_layout
        inputs = {
            "tokens": batch.tokens,
            "types": batch.types,
            "positions": batch.positions,
            "grid": last.keys.lines()[0],
            "slots": last.keys.slot_of_row,
            "mask": last.masks[0][:, 0, 0],
            "output_rows": torch.arange(len(batch.tokens)) if last.query_rows is None else last.query_rows,
            "output_grid": last.queries.lines()[0],
            "output_slots": last.queries.slot_of_row,
            "output_owners": packing.outputs.owners,
            "output_counts": packing.outputs.sizes,
            "pairs": torch.zeros(2, self.config.hidden_size),
        }
        return {name: inputs[name].numpy() for name in self.input_names}
