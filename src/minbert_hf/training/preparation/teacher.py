"""A teacher's outputs for distillation. Each row is computed once, and kept in the Hugging Face cache."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from minbert_hf.data.cache import CacheEntry
from minbert_hf.data.fingerprints import NO_FINGERPRINTS, among, digests, firsts, union
from minbert_hf.data.rows import Rows
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.spans import TokenLogits
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.storage.mapped import Arrays, mapped, spooled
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
        rows = union(shared.rows_in(sequences))
        texts = shared.rows[rows]
        stores = teacher.read([part.task for part, _ in taught], texts)
        for (part, objective), store in zip(taught, stores, strict=True):
            if part.task.reads_tokens:
                by_text = map(for_student_tokens, store.token_logits(texts), shared.offsets(rows), strict=True)
                logits = shared.by_token(rows, by_text, filler=np.zeros(part.task.output.size, np.float32))
            else:
                logits = shared.by_sequence(rows, store.logits(texts))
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

    def read(self, tasks: Sequence[Task], rows: Rows) -> list[TeacherOutputs]:
        """For each of the `tasks`, outputs among which are those for all `rows`. New ones come from one pass."""
        names = [task.name for task in tasks]
        require_readable(self.predictor.row_tokenizer, rows, f"task {names[0]!r}", reader="teacher")
        entries = [CacheEntry("teachers", f"{self.digest} {self.dtype} {name}") for name in names]
        stores = list(map(TeacherOutputs, tasks, entries, strict=True))
        keys = digests(rows)
        lacks = [store.lacks(keys) for store in stores]
        missing = np.flatnonzero(np.any(lacks, axis=0))
        missing = missing[firsts(keys[missing])]
        for start in range(0, len(missing), SAVE_EVERY_ROWS):
            logger.info(f"The teacher has {len(missing) - start:,} rows of {', '.join(names)} left to read.")
            chunk = missing[start : start + SAVE_EVERY_ROWS]
            with autocast(self.device, self.dtype):
                logits = self.predictor.logits_all(rows[chunk], names)
            for store, is_new in zip(stores, lacks, strict=True):
                store.add(keys[chunk][is_new[chunk]], logits[store.task.name][is_new[chunk]])
        return stores


class TeacherOutputs:
    """What a teacher has said of rows for one `task`, by their digests. Each addition is a part of a cache `entry`.

    A row has one line of `values`: its logits. In a span task it has one for each token: two offsets, then the logits.
    """

    def __init__(self, task: Task, entry: CacheEntry) -> None:
        self.task = task
        self.entry = entry
        self.parts = [stored] if (stored := spooled(entry.parts())) else []

    def lacks(self, keys: np.ndarray) -> np.ndarray:
        """True for those `keys` whose rows are not known."""
        return ~among(keys, union(NO_FINGERPRINTS, *(part["keys"] for part in self.parts)))

    def add(self, keys: np.ndarray, logits: np.ndarray) -> None:
        """Keep the `logits` of the rows with these `keys`."""
        if not len(keys):
            return
        part = {"keys": keys, "values": logits, "lines": np.ones(len(keys), int)}
        if self.task.reads_tokens:
            part["values"] = np.vstack([np.hstack([row.offsets, row.values], dtype=np.float32) for row in logits])
            part["lines"] = np.array([len(row.values) for row in logits])
        self.entry.add(part)
        self.parts.append({name: mapped(array) for name, array in part.items()})

    def logits(self, rows: Rows) -> np.ndarray:
        """(rows, outputs)"""
        known, found = self._find(rows)
        return known["values"][found]

    def token_logits(self, rows: Rows) -> Iterator[TokenLogits]:
        """For each of the `rows`."""
        known, found = self._find(rows)
        ends = known["lines"].cumsum()
        for (text,), index in zip(rows, found, strict=True):
            values = known["values"][ends[index] - known["lines"][index] : ends[index]]
            yield TokenLogits(text, values[:, :2].astype(int), values[:, 2:])

    def _find(self, rows: Rows) -> tuple[Arrays, np.ndarray]:
        known = spooled(self.parts)
        order = known["keys"].argsort(kind="stable")
        return known, order[known["keys"].searchsorted(digests(rows), sorter=order)]
