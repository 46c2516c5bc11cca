"""A frozen encoder gives the same vector for a text every time, so it reads each text once."""

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.sequences import Sequences
from minbert_hf.model.tasks import Pooling, Task

Vectors = dict[tuple[Pooling, bytes], np.ndarray]


class RememberingPredictor(Predictor):
    def __init__(self, model: MinBertForMultitask, tokenizer: PreTrainedTokenizerBase, vectors: Vectors) -> None:
        super().__init__(model, tokenizer)
        self.vectors = vectors

    def encode(self, texts: Sequences, pooling: Pooling) -> torch.Tensor:
        keys = [(pooling, ids.tobytes()) for ids in texts]
        if new := {key: row for row, key in enumerate(keys) if key not in self.vectors}:
            self.vectors |= zip(new, self._encode_cleanly(texts[np.array([*new.values()])], pooling), strict=True)
        return torch.from_numpy(np.stack([self.vectors[key] for key in keys]))

    def _encode_cleanly(self, texts: Sequences, pooling: Pooling) -> np.ndarray:
        """Without dropout and in float32, also within a training step: any noise would be kept for the whole run."""
        encoder = self.torch_model("be trained").bert
        was_training = encoder.training
        encoder.eval()
        with torch.autocast(encoder.device.type, enabled=False):
            vectors = super().encode(texts, pooling).numpy()
        encoder.train(was_training)
        return vectors

    def _logits(self, task: Task, texts: Sequences, places: torch.Tensor) -> torch.Tensor:
        return self._logits_of_vectors(task, texts, places)
