"""A teacher's outputs for distillation. Each row is computed once, and kept in the Hugging Face cache."""

import logging
from functools import partial
from pathlib import Path

import numpy as np
import torch

from minbert_hf.data.cache import CacheEntry
from minbert_hf.data.fingerprints import digest
from minbert_hf.hub.folder import model_digest
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.model.tokenization import Row, RowTokenizer
from minbert_hf.training.precision import autocast
from minbert_hf.training.readability import require_readable

logger = logging.getLogger(__name__)

SAVE_EVERY_ROWS = 20_000


class Teacher:
    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        if name.startswith((".", "/")) and not Path(name).is_dir():
            raise MinBertError(f"The teacher {name} does not exist. Train it first, or set distillation.teacher.")
        self.name = name
        self.predictor = Predictor.from_pretrained(name, device=str(device))
        self.predictor.torch_model("teach")
        self.digest, self.dtype = model_digest(name), dtype
        self.autocast = partial(autocast, device, dtype)

    def check(self, task: Task) -> None:
        own = self.predictor.tasks.get(task.name)
        if not own or (own.pair, own.labels, list(own.range or ())) != (task.pair, task.labels, list(task.range or ())):
            raise MinBertError(
                f"The teacher {self.name} has no task {task.name!r} with the same inputs and classes or range. "
                "List the tasks that it can teach under `distillation.tasks`."
            )

    def logits(self, task: Task, rows: list[Row]) -> np.ndarray:
        tokenize = RowTokenizer(self.predictor.tokenizer, self.predictor.max_tokens)
        require_readable(tokenize, rows, f"task {task.name!r}", reader="teacher")
        entry = CacheEntry("teachers", f"{self.digest} {self.dtype} {task.name}")
        cached = entry.load()
        known = dict(zip(cached["keys"].tolist(), cached["logits"], strict=True)) if cached else {}
        keys = [digest(row) for row in rows]
        missing = list({key: row for key, row in zip(keys, rows, strict=True) if key not in known}.items())
        for start in range(0, len(missing), SAVE_EVERY_ROWS):
            logger.info(f"The teacher has {len(missing) - start:,} rows of {task.name} left to read.")
            new_keys, new_rows = zip(*missing[start : start + SAVE_EVERY_ROWS], strict=True)
            with self.autocast():
                known |= dict(zip(new_keys, self.predictor.logits(task.name, new_rows), strict=True))
            entry.save({"keys": np.array(list(known), np.uint64), "logits": np.stack(list(known.values()))})
        return np.stack([known[key] for key in keys])
