"""What a run did and how it scored: the `run.json` of its folder."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from minbert_hf.data.atomic import write_text
from minbert_hf.data.corpus import SourceSummary
from minbert_hf.model.errors import MinBertError

RECORD_FILE = "run.json"


class DevScores(BaseModel):
    """One of the evaluations during training."""

    step: int
    tokens: int
    epochs: dict[str, float]  # by task
    losses: dict[str, float]  # by task or objective: the mean since the last evaluation
    dev: dict[str, float]
    train: dict[str, float]
    overall: float


class TaskResult(BaseModel):
    rows: int
    metric: str  # the one that counts toward the overall score
    metrics: dict[str, float]
    confusion: list[list[int]] | None = None
    threshold: float | None = None

    @property
    def score(self) -> float:
        return self.metrics[self.metric]


class RunRecord(BaseModel):
    format: int = 1
    recipe: dict[str, Any]
    sources: dict[str, SourceSummary]
    teacher_digest: str | None = None
    steps: int
    history: list[DevScores] = []
    best: DevScores | None = None

    # Set when the run has finished.
    results: dict[str, TaskResult] = {}
    overall: float | None = None
    seconds: float | None = None

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        path = folder / RECORD_FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.is_file() else None
        except ValidationError:
            raise MinBertError(f"{path} is not the record of a minbert run.") from None

    def write(self, folder: Path) -> None:
        write_text(folder / RECORD_FILE, self.model_dump_json(indent=1) + "\n")

    @property
    def finished(self) -> bool:
        return bool(self.results)
