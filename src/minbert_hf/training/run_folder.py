"""The output folder: who may write to it, and whether a run in it can be continued."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from minbert_hf.data.atomic import STAGING_PREFIX, write_text
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.hub.folder import published_files
from minbert_hf.model.errors import MinBertError
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.training.checkpoints import Checkpoints

LOCK_FILE, RECIPE_FILE, METRICS_FILE, LOG_FOLDER = ".lock", "recipe.yaml", "metrics.json", "logs"
# These do not change the model. A file may move, as its rows are compared.
FREE_TO_CHANGE = (
    *("checkpoint", "trackers", "push", "license", "notes", "data_dir"),
    *("activation_checkpointing", "compile"),
)
START_AGAIN = "Choose another --output, or pass --overwrite to replace that run."


class RunFolder:
    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self.overwrite = path, overwrite
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.lock = FileLock(path / LOCK_FILE, timeout=0)

    def check(self, recipe: Recipe) -> None:
        """What can be said without reading any data."""
        existing = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise MinBertError(f"Cannot write to {self.path}: {existing} is not a writable folder.")
        inputs = [recipe.backbone, *([recipe.distillation.teacher] if recipe.distillation else [])]
        if any(Path(name).resolve() == self.path.resolve() for name in inputs):
            raise MinBertError(f"{self.path} is a model that this run starts from. Choose another --output.")
        earlier = RunRecord.read(self.path)
        content = [path for path in self.path.glob("*") if not path.name.startswith((LOCK_FILE, STAGING_PREFIX))]
        if content and not earlier:
            raise MinBertError(f"{self.path} holds files that are not a run's. Choose a new or empty folder.")
        if earlier and not self.overwrite:
            # Through the schema, so that a field added since that run counts with its default.
            changes = list(
                _changes(Recipe.from_record(earlier.recipe).model_dump(mode="json"), recipe.model_dump(mode="json"))
            )
            if changes:
                raise MinBertError(f"{self.path} holds a run of another recipe: {'; '.join(changes)}. {START_AGAIN}")

    def open(self, recipe: Recipe, record: RunRecord) -> RunRecord:
        """Take the folder. Returns the record of the run to continue, or else `record`."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self.lock.acquire()
        except Timeout:
            raise MinBertError(f"Another run is writing to {self.path}.") from None
        for leftover in [*self.path.glob(f"{STAGING_PREFIX}*"), *self.checkpoints.folder.glob(f"{STAGING_PREFIX}*")]:
            shutil.rmtree(leftover)
        earlier = RunRecord.read(self.path)
        if earlier and not self.overwrite:
            if changed := _changed_data(earlier, record):
                raise MinBertError(f"{self.path} holds a run on other data: {changed} changed. {START_AGAIN}")
            if earlier.finished:
                return earlier
            record = earlier.model_copy(update={"recipe": record.recipe})
        else:
            self.remove_checkpoints()
        record.write(self.path)
        if earlier and self.overwrite:
            shutil.rmtree(self.path / LOG_FOLDER, ignore_errors=True)
            for path in [*published_files(self.path), self.path / METRICS_FILE]:
                path.unlink(missing_ok=True)
        write_text(self.path / RECIPE_FILE, recipe.to_yaml())
        return record

    def finish(self, record: RunRecord) -> None:
        results = {name: {"rows": result.rows, **result.metrics} for name, result in record.results.items()}
        write_text(self.path / METRICS_FILE, json.dumps({"overall": record.overall, "tasks": results}, indent=2) + "\n")
        record.write(self.path)

    def remove_checkpoints(self) -> None:
        shutil.rmtree(self.checkpoints.folder, ignore_errors=True)

    def close(self) -> None:
        self.lock.release()


def _changes(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        if old.keys() == new.keys() and list(old) != list(new):
            yield f"the order of {key.rstrip('.')} is another"
        for name in old | new:
            if f"{key}{name}" not in FREE_TO_CHANGE and not (name == "file" and key != "tasks."):
                yield from _changes(old.get(name), new.get(name), f"{key}{name}.")
    elif old != new:
        before, after = ("set" if isinstance(value, dict) else json.dumps(value) for value in (old, new))
        yield f"{key.rstrip('.')} was {before} and is now {after}"


def _changed_data(old: RunRecord, new: RunRecord) -> str:
    names = [
        f"{name} ({source.origin})" for name, source in new.sources.items() if source.digest != old.sources[name].digest
    ]
    return ", ".join([*names, *(["the teacher"] if old.teacher_digest != new.teacher_digest else [])])
