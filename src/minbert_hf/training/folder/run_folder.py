"""The files of one run. Nothing that the run did not write is ever deleted."""

import json
import shutil
from pathlib import Path

from minbert_hf.cards.names import CURVES_FILE, confusion_files
from minbert_hf.data.seen import INHERITED_FILE, SeenRows
from minbert_hf.evaluation.record import RECORD_FILE, RunRecord
from minbert_hf.model.migrations import FORMER_CODE_FILES
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.storage.atomic import is_staging, remove_abandoned, remove_files, staged, write_text
from minbert_hf.training.folder.checkpoints import Checkpoints
from minbert_hf.training.folder.migrations import format_1_log_files

RECIPE_FILE = "recipe.yaml"
METRICS_FILE = "metrics.json"


class RunFolder:
    """The folder at `path`, which need not exist yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints")

    def fold_checkpoints(self, number: int) -> Checkpoints:
        """Those of the fold with this `number`."""
        return Checkpoints(self.checkpoints.folder / f"fold-{number}")

    def checkpoint_files(self) -> list[str]:
        """The names of all, also of the folds'."""
        return [path.relative_to(self.path).as_posix() for one in self._all_checkpoints() for path in one.files()]

    def record(self) -> RunRecord | None:
        """That of the run which it holds; None if it holds none."""
        record = RunRecord.read(self.path)
        if record and record.format == 1:
            record.log_files = format_1_log_files(self.path, record)
        return record

    def remove_abandoned_files(self) -> None:
        """Delete what a killed process was writing."""
        for folder in (self.path, *(one.folder for one in self._all_checkpoints())):
            remove_abandoned(folder)

    def begin(self, recipe: Recipe, record: RunRecord, seen: SeenRows) -> None:
        """Save the `recipe`, the `record` and the `seen` rows, before the run starts or goes on."""
        if not (self.path / RECORD_FILE).exists():  # first, since it is what makes the folder a run's
            record.write(self.path)
        with staged(self.path) as staging:
            (staging / RECIPE_FILE).write_text(recipe.to_yaml(), encoding="utf-8")
            record.write(staging)
            seen.write(staging)

    def restate(self, recipe: Recipe, record: RunRecord) -> None:
        """Save a finished run's `recipe` and `record` again, after a change to what its card says."""
        write_text(self.path / RECIPE_FILE, recipe.to_yaml())
        record.write(self.path)

    def finish(self, record: RunRecord) -> None:
        """Save the final scores in `record`, which marks the run as finished."""
        results = {name: {"rows": result.rows, **result.metrics} for name, result in record.results.items()}
        write_text(self.path / METRICS_FILE, json.dumps({"overall": record.overall, "tasks": results}, indent=2) + "\n")
        record.write(self.path)

    def remove_checkpoints(self, record: RunRecord) -> None:
        """Delete those of the finished run of `record`, once: a file that appears among them later is the user's."""
        if record.has_checkpoints:
            remove_files(self.path, self.checkpoint_files())
            record.has_checkpoints = False
            record.write(self.path)

    def replace_with(self, other: RunFolder) -> None:
        """Take the files of a finished run. `other` stays whole, so this can be done again if it is cut short."""
        old = self.record()
        new = other.record()
        assert new is not None
        copied = []
        with staged(self.path) as staging:
            for path in other.path.rglob("*"):
                name = path.relative_to(other.path)
                if path.is_file() and name != Path(RECORD_FILE) and not is_staging(other.path / name.parts[0]):
                    (staging / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, staging / name)
                    copied.append(name.as_posix())
        if old:
            kept = {*copied, *new.log_files}
            remove_files(self.path, [name for name in self._files_of_some_runs(old) if name not in kept])
        new.write(self.path)

    def _files_of_some_runs(self, record: RunRecord) -> list[str]:
        """What this run wrote, apart from the files that every run has."""
        names = [*record.log_files, *confusion_files(record).values(), INHERITED_FILE]
        if not record.recipe["evaluation"].get("folds"):
            names.append(CURVES_FILE)
        if record.started_in_format == 1:
            names += FORMER_CODE_FILES
        if record.has_checkpoints or not record.finished:
            names += self.checkpoint_files()
        return names

    def _all_checkpoints(self) -> list[Checkpoints]:
        return [self.checkpoints, *map(Checkpoints, filter(Path.is_dir, self.checkpoints.folder.glob("fold-*")))]
