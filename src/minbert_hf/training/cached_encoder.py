"""A frozen encoder gives the same vector for a text every time, so it reads each text once.

The vectors of single tokens are not kept: they would need tens of times the memory.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from minbert_hf.model.backends import TorchBackend
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.pooling import Pooling
from minbert_hf.model.sequences import Sequences
from minbert_hf.model.tasks import Task

VectorCache = dict[tuple[Pooling, bytes], np.ndarray]  # by the pooling and a text's ids


class CachedEncoder(TorchBackend):
    """The backend for a `model` whose encoder is frozen. It looks vectors up in `cache`, and adds the new ones."""

    def __init__(self, model: MinBertForMultitask, cache: VectorCache) -> None:
        super().__init__(model)
        self.cache = cache

    def vectors(self, texts: Sequences, poolings: Sequence[Pooling]) -> list[Tensor]:
        keys = [ids.tobytes() for ids in texts]
        new = {key: index for index, key in enumerate(keys) if any((one, key) not in self.cache for one in poolings)}
        if new:
            with self.without_noise():
                computed = super().vectors(texts[np.array(list(new.values()))], poolings)
            for pooling, vectors in zip(poolings, computed, strict=True):
                for key, vector in zip(new, vectors.numpy(), strict=True):
                    self.cache.setdefault((pooling, key), vector)
        return [torch.from_numpy(np.stack([self.cache[pooling, key] for key in keys])) for pooling in poolings]

    def joint_logits(self, tasks: Sequence[Task], rows: Sequences) -> dict[str, Tensor]:
        if any(task.reads_tokens for task in tasks):
            return super().joint_logits(tasks, rows)
        return self.logits_from_vectors(tasks, rows)

    @contextmanager
    def without_noise(self) -> Iterator[None]:
        """Within this, the encoder has no dropout and computes in float32, also during a training step."""
        encoder = self.model.bert
        was_training = encoder.training
        encoder.eval()
        with torch.autocast(encoder.device.type, enabled=False):
            yield
        encoder.train(was_training)
