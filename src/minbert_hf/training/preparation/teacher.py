"""A teacher's outputs for distillation. Each row is computed once, and kept in the Hugging Face cache."""

import logging
from pathlib import Path

import numpy as np
import torch

from minbert_hf.data.cache import CacheEntry
from minbert_hf.data.fingerprints import digest
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.model.texts import Row
from minbert_hf.storage.model_folder import model_digest
from minbert_hf.training.precision import autocast
from minbert_hf.training.preparation.readability import require_readable

logger = logging.getLogger(__name__)

SAVE_EVERY_ROWS = 20_000


class Teacher:
    """The model in the folder or repo `name`, which computes on a `device` in some `dtype`."""

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        if name.startswith((".", "/")) and not Path(name).is_dir():
            raise MinBertError(f"The teacher {name} does not exist. Train it first, or set distillation.teacher.")
        self.name = name
        self.device = device
        self.dtype = dtype
        self.predictor = Predictor.from_pretrained(name, device=str(device))
        self.predictor.backend.torch_model("teach")
        self.digest = model_digest(name)

    def check(self, task: Task) -> None:
        """Refuse a student's `task` that the teacher does not have in the same form."""
        own = self.predictor.tasks.get(task.name)
        if own is None or own.pair != task.pair or own.output != task.output:
            raise MinBertError(
                f"The teacher {self.name} has no task {task.name!r} with the same inputs and classes or range. "
                "List the tasks that it can teach under `distillation.tasks`."
            )

    def logits(self, task: Task, rows: list[Row]) -> np.ndarray:
        """(rows, outputs) the teacher's outputs for these `rows` of a `task`."""
        require_readable(self.predictor.row_tokenizer, rows, f"task {task.name!r}", reader="teacher")
        entry = CacheEntry("teachers", f"{self.digest} {self.dtype} {task.name}")
        cached = entry.load()
        known = dict(zip(cached["keys"].tolist(), cached["logits"], strict=True)) if cached else {}
        keys = [digest(row) for row in rows]
        row_of_key = dict(zip(keys, rows, strict=True))
        missing = [key for key in row_of_key if key not in known]
        for start in range(0, len(missing), SAVE_EVERY_ROWS):
            logger.info(f"The teacher has {len(missing) - start:,} rows of {task.name} left to read.")
            chunk = missing[start : start + SAVE_EVERY_ROWS]
            with autocast(self.device, self.dtype):
                logits = self.predictor.logits(task.name, [row_of_key[key] for key in chunk])
            known.update(zip(chunk, logits, strict=True))
            entry.save({"keys": np.array(list(known), np.uint64), "logits": np.stack(list(known.values()))})
        return np.stack([known[key] for key in keys])
