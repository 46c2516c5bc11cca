"""The output folder: who may write to it, and which run a command continues or replaces.

A run that replaces another trains in a hidden folder within it, and takes the old run's place when it has finished.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from minbert_hf.evaluation.record import RECORD_FILE, RunRecord
from minbert_hf.model.errors import MinBertError
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.storage.atomic import is_staging, remove_files
from minbert_hf.training.folder.continuing import recipe_changes
from minbert_hf.training.folder.run_folder import RunFolder

LOCK_FILE = ".lock"
LOG_FOLDER = "logs"
REPLACEMENT_FOLDER = ".replacement"
START_AGAIN = "Choose another `output_dir`, or pass `overwrite=True` to replace that run."


class OutputFolder:
    """The folder at `path`, whose run is replaced if `overwrite` is set. Only the main process may use it."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path = path
        self.overwrite = overwrite
        self.final = RunFolder(path)
        self.replacement = RunFolder(path / REPLACEMENT_FOLDER)
        self.folder = self.final  # where this run writes
        self.lock = FileLock(path / LOCK_FILE, timeout=0)

    def check(self, recipe: Recipe) -> RunRecord | None:
        """Refuse a `recipe` that may not write here, by what can be said without reading any data.

        Returns:
            The record of the run that it continues, if there is one.
        """
        existing = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise MinBertError(f"Cannot write to {self.path}: {existing} is not a writable folder.")
        models = [recipe.backbone, *([recipe.distillation.teacher] if recipe.distillation else [])]
        if any(Path(name).resolve() == self.path.resolve() for name in models):
            raise MinBertError(f"{self.path} is a model that this run starts from. Choose another `output_dir`.")
        if (self.path / LOCK_FILE).exists() and not self.lock.is_locked:  # refuse now, and not after a long preparation
            self._acquire()
            self.lock.release()
        earlier = self.final.record()
        waiting = self.replacement.record()
        if not earlier and any(path.name != LOCK_FILE and not is_staging(path) for path in self.path.glob("*")):
            raise MinBertError(f"{self.path} holds files that are not a run's. Choose a new or empty folder.")
        if earlier and self.overwrite:
            self.folder = self.replacement
            return None
        if waiting and (waiting.finished or not recipe_changes(waiting, recipe)):
            self.folder = self.replacement
            earlier = waiting
        if earlier and (changes := recipe_changes(earlier, recipe)):
            raise MinBertError(f"{self.path} holds a run of another recipe: {'; '.join(changes)}. {START_AGAIN}")
        return earlier

    def refuse_changed_data(self, changes: list[str]) -> None:
        """Refuse to continue if there are `changes`, and name them."""
        if changes:
            raise MinBertError(f"{self.path} holds a run on other data: {'; '.join(changes)}. {START_AGAIN}")

    def take(self, recipe: Recipe, expected: RunRecord | None) -> None:
        """Become the folder's only writer. `expected` is what `check` returned for the `recipe`."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._acquire()
        if self.check(recipe) != expected:
            raise MinBertError(f"Another run has written to {self.path} while this one was being prepared.")
        self.final.remove_abandoned_files()
        self.replacement.remove_abandoned_files()
        if self.overwrite:
            self.complete_replacement()
            self._discard_replacement()

    @contextmanager
    def noting_logs(self, record: RunRecord) -> Iterator[None]:
        """Trackers name their files themselves. Those that appear within this block are noted in the `record`."""
        before = set((self.path / LOG_FOLDER).rglob("*"))
        yield
        if new := [path for path in (self.path / LOG_FOLDER).rglob("*") if path.is_file() and path not in before]:
            record.log_files = [*record.log_files, *(path.relative_to(self.path).as_posix() for path in new)]
            record.write(self.folder.path)

    def complete_replacement(self) -> None:
        """If a finished run is waiting, let it take the old run's place."""
        waiting = self.replacement.record()
        if waiting and waiting.finished:
            self.replacement.remove_checkpoints(waiting)
            self.final.replace_with(self.replacement)
            self._remove_replacement_folder()

    def close(self) -> None:
        """A replacement that failed before its first checkpoint leaves nothing to continue."""
        if self.lock.is_locked and self.folder is self.replacement and not self.replacement.checkpoint_files():
            waiting = self.replacement.record()
            if not (waiting and waiting.finished):
                self._discard_replacement()
        self.lock.release()

    def _acquire(self) -> None:
        try:
            self.lock.acquire()
        except Timeout:
            raise MinBertError(f"Another run is writing to {self.path}.") from None

    def _discard_replacement(self) -> None:
        if waiting := self.replacement.record():
            remove_files(self.path, waiting.log_files)
        self._remove_replacement_folder()

    def _remove_replacement_folder(self) -> None:
        (self.replacement.path / RECORD_FILE).unlink(missing_ok=True)  # first, so that no half of it passes for a run
        shutil.rmtree(self.replacement.path, ignore_errors=True)
