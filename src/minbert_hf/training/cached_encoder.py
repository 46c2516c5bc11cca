"""A frozen encoder gives the same vector for a text every time, so it reads each text once."""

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

    def vectors(self, texts: Sequences, pooling: Pooling) -> Tensor:
        keys = [(pooling, ids.tobytes()) for ids in texts]
        new = {key: index for index, key in enumerate(keys) if key not in self.cache}
        if new:
            vectors = self._encode_cleanly(texts[np.array(list(new.values()))], pooling)
            self.cache.update(zip(new, vectors, strict=True))
        return torch.from_numpy(np.stack([self.cache[key] for key in keys]))

    def logits(self, task: Task, rows: Sequences) -> Tensor:
        return self.logits_from_vectors(task, rows) if len(rows) else super().logits(task, rows)

    def _encode_cleanly(self, texts: Sequences, pooling: Pooling) -> np.ndarray:
        """Without dropout and in float32, also within a training step: any noise would be kept for the whole run."""
        encoder = self.model.bert
        was_training = encoder.training
        encoder.eval()
        with torch.autocast(encoder.device.type, enabled=False):
            vectors = super().vectors(texts, pooling).numpy()
        encoder.train(was_training)
        return vectors
