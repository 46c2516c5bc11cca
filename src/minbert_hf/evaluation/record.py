"""What a run did and how it scored: the `run.json` of its folder."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from minbert_hf.data.corpus import SourceSummary
from minbert_hf.data.seen import SeenRows
from minbert_hf.model.errors import MinBertError, later_format
from minbert_hf.storage.atomic import write_text

RECORD_FILE = "run.json"
RUN_FORMAT = 2  # of the record, and of the folder and the checkpoints that go with it


class DevScores(BaseModel):
    """One of the evaluations during training."""

    step: int
    tokens: int
    epochs: dict[str, float]  # by task
    losses: dict[str, float]  # by task or objective: the mean since the last evaluation
    dev: dict[str, float]  # by task
    train: dict[str, float]  # by task, if the recipe asks for it
    overall: float


class TaskResult(BaseModel):
    """The scores of the kept model on all dev rows of one task."""

    rows: int
    metric: str  # the one that counts toward the overall score
    metrics: dict[str, float]
    interval: tuple[float, float] | None = None  # 95%, of `metric`
    confusion: list[list[int]] | None = None
    by_label: dict[str, dict[str, int | float]] | None = None  # precision, recall, F1 and support
    threshold: float | None = None  # the second class's probability at which the untuned head would switch
    temperature: float | None = None  # by which the saved head's logits were divided, to calibrate them

    @property
    def score(self) -> float:
        """The value of `metric`."""
        return self.metrics[self.metric]


class RunRecord(BaseModel):
    """All that a run's folder says of the run. `train` returns it."""

    format: int = RUN_FORMAT
    started_in_format: int = 1  # a run of format 1 has no such entry
    recipe: dict[str, Any]
    choices: dict[str, Any] = {}  # those values of the recipe that it left open
    sources: dict[str, SourceSummary]
    classes: dict[str, list[str]] = {}  # by task
    backbone_digest: str | None = None  # of a local folder
    teacher_digest: str | None = None
    plan_digest: str | None = None
    steps: int
    log_files: list[str] = []  # what the trackers wrote, relative to the output folder
    has_checkpoints: bool = False  # until those of the finished run have been deleted
    history: list[DevScores] = []
    best: DevScores | None = None

    # Set when the run has finished.
    results: dict[str, TaskResult] = {}
    overall: float | None = None
    seconds: float | None = None

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """The record in `folder`; None if it has none."""
        path = folder / RECORD_FILE
        if not path.is_file():
            return None
        try:
            values = json.loads(path.read_bytes())
            number = values["format"]
            if number <= RUN_FORMAT:
                return cls.model_validate(values)
        except ValueError, KeyError, TypeError:
            raise MinBertError(f"{path} is not the record of a minbert run.") from None
        raise later_format(f"The run in {folder}", number, RUN_FORMAT)

    def write(self, folder: Path) -> None:
        """Save it in `folder`."""
        write_text(folder / RECORD_FILE, self.model_dump_json(indent=1) + "\n")

    @property
    def finished(self) -> bool:
        """Whether the run has made all its steps, and has been scored."""
        return bool(self.results)


def read_seen(model: str | Path) -> SeenRows | None:
    """The rows that `model` was trained on. Only a run's own folder can tell."""
    record = RunRecord.read(Path(model))
    return SeenRows.read(Path(model), record.format) if record else None


def read_scored_record(model: str | Path) -> RunRecord | None:
    """The record of the run that saved `model`. A stopped run has no results, but a card still owes its data credit."""
    record = RunRecord.read(Path(model))
    return record if record and record.best else None
