"""A teacher's outputs for distillation. Each row is computed once, and kept in the Hugging Face cache."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from minbert_hf.data.cache import CacheEntry
from minbert_hf.data.fingerprints import digest
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.spans import TokenLogits
from minbert_hf.model.tasks import Task
from minbert_hf.model.texts import Row
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.storage.model_folder import model_digest
from minbert_hf.training.objectives.distillation import TeacherTargets, for_student_tokens
from minbert_hf.training.precision import autocast, choose_dtype
from minbert_hf.training.preparation.readability import require_readable
from minbert_hf.training.preparation.streams import DrawnRows, drawn_examples

logger = logging.getLogger(__name__)

SAVE_EVERY_ROWS = 20_000


def add_teacher_targets(recipe: Recipe, drawn: DrawnRows, device: torch.device) -> str | None:
    """Give the `drawn` rows the outputs of the `recipe`'s teacher, computed on a `device`. Returns its digest."""
    for part, _ in drawn_examples(drawn):
        if part.task.name not in recipe.taught_tasks() and not part.source.labelled:
            raise MinBertError(f"tasks.{part.name} has no labels, so it needs a teacher under `distillation`.")
    spec = recipe.distillation
    if spec is None:
        return None
    teacher = Teacher(spec.teacher, device, choose_dtype(recipe.precision, device))
    for part, _ in drawn_examples(drawn):
        if part.task.name in recipe.taught_tasks():
            teacher.check(part.task)

    for task_stream, sequences in drawn:
        shared = task_stream.shared
        taught = [member for member in task_stream.members if member[0].task.name in recipe.taught_tasks()]
        if not taught:
            continue
        rows = np.unique(shared.rows_in(sequences))
        outputs = teacher.logits([part.task for part, _ in taught], [shared.rows[row] for row in rows])
        for part, objective in taught:
            own = outputs[part.task.name]
            if part.task.reads_tokens:
                by_text = list(map(for_student_tokens, own, shared.offsets(rows), strict=True))
                logits = shared.by_token(rows, by_text, filler=0)
            else:
                logits = shared.by_sequence(rows, np.stack(own))
            objective.teacher = TeacherTargets(logits, spec.weight, spec.temperature)
    return teacher.digest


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

    def logits(self, tasks: Sequence[Task], rows: list[Row]) -> dict[str, list[Any]]:
        """By the name of each of the `tasks`, the teacher's outputs for each of the `rows`. They come from one pass."""
        names = [task.name for task in tasks]
        require_readable(self.predictor.row_tokenizer, rows, f"task {names[0]!r}", reader="teacher")
        keys = [digest(row) for row in rows]
        row_of_key = dict(zip(keys, rows, strict=True))
        stores = {
            task.name: _Store(task, CacheEntry("teachers", f"{self.digest} {self.dtype} {task.name}")) for task in tasks
        }
        missing = [key for key in row_of_key if any(key not in store.known for store in stores.values())]
        for start in range(0, len(missing), SAVE_EVERY_ROWS):
            logger.info(f"The teacher has {len(missing) - start:,} rows of {', '.join(names)} left to read.")
            chunk = missing[start : start + SAVE_EVERY_ROWS]
            with autocast(self.device, self.dtype):
                logits = self.predictor.logits_all([row_of_key[key] for key in chunk], names)
            for name, store in stores.items():
                store.add(chunk, logits[name])
        return {name: [store.get(key, row_of_key[key]) for key in keys] for name, store in stores.items()}


class _Store:
    """What the teacher has said of rows for one `task`, by their digests. It lasts in a cache `entry`."""

    def __init__(self, task: Task, entry: CacheEntry) -> None:
        self.task = task
        self.entry = entry
        # A row's logits; in a span task, a line for each token with its two offsets and then its logits.
        self.known: dict[int, np.ndarray] = {}
        if cached := entry.load():
            values = np.split(cached["logits"], cached["ends"][:-1]) if task.reads_tokens else cached["logits"]
            self.known.update(zip(cached["keys"].tolist(), values, strict=True))

    def get(self, key: int, row: Row) -> np.ndarray | TokenLogits:
        values = self.known[key]
        return TokenLogits(row[0], values[:, :2].astype(int), values[:, 2:]) if self.task.reads_tokens else values

    def add(self, keys: list[int], logits: np.ndarray) -> None:
        for key, row in zip(keys, logits, strict=True):
            values = np.hstack([row.offsets, row.values], dtype=np.float32) if self.task.reads_tokens else row
            self.known.setdefault(key, values)
        rows = list(self.known.values())
        arrays = {"keys": np.array(list(self.known), np.uint64), "logits": np.vstack(rows)}
        if self.task.reads_tokens:
            arrays["ends"] = np.cumsum([len(row) for row in rows])
        self.entry.save(arrays)
