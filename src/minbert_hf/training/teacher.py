"""A teacher's outputs for distillation. Each row is computed once, and kept in the Hugging Face cache."""

import hashlib
import json
import logging
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import cached_assets_path

from minbert_hf.data.atomic import staged_file
from minbert_hf.data.fingerprints import digest
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.model.tokenization import Row
from minbert_hf.training.precision import autocast

logger = logging.getLogger(__name__)

SAVE_EVERY_ROWS = 20_000


class Teacher:
    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        if name.startswith((".", "/")) and not Path(name).is_dir():
            raise MinBertError(f"The teacher {name} does not exist. Train it first, or set distillation.teacher.")
        self.name = name
        self.predictor = Predictor.from_pretrained(name, device=str(device))
        model = self.predictor.torch_model("teach")
        tokenizer, tasks = self.predictor.tokenizer, [asdict(task) for task in self.predictor.tasks.values()]
        content = hashlib.sha256(json.dumps([tasks, tokenizer.model_max_length]).encode())
        content.update(tokenizer.backend_tokenizer.to_str().encode())
        for tensor in model.state_dict().values():
            content.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
        self.digest = content.hexdigest()
        self.autocast = partial(autocast, device, dtype)
        self.folder = cached_assets_path("minbert_hf", "teachers", self.digest) / str(dtype).removeprefix("torch.")

    def check(self, task: Task) -> None:
        own = self.predictor.tasks.get(task.name)
        if not own or (own.pair, own.labels, list(own.range or ())) != (task.pair, task.labels, list(task.range or ())):
            raise MinBertError(
                f"The teacher {self.name} has no task {task.name!r} with the same inputs and classes or range. "
                "List the tasks that it can teach under `distillation.tasks`."
            )

    def logits(self, task: Task, rows: list[Row]) -> np.ndarray:
        path = self.folder / f"{digest((task.name,))}.npz"
        known = {}
        if path.exists():
            with np.load(path) as cache:
                known = dict(zip(cache["keys"].tolist(), cache["logits"], strict=True))
        keys = [digest(row) for row in rows]
        missing = list({key: row for key, row in zip(keys, rows, strict=True) if key not in known}.items())
        for start in range(0, len(missing), SAVE_EVERY_ROWS):
            logger.info(f"The teacher has {len(missing) - start:,} rows of {task.name} left to read.")
            new_keys, new_rows = zip(*missing[start : start + SAVE_EVERY_ROWS], strict=True)
            with self.autocast():
                known |= dict(zip(new_keys, self.predictor.logits(task.name, new_rows), strict=True))
            with staged_file(path) as file:
                np.savez(file, keys=np.array(list(known), np.uint64), logits=np.stack(list(known.values())))
        return np.stack([known[key] for key in keys])
