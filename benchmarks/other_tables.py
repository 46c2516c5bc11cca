"""Chosen defaults against plain ones: on other kinds of task, a large table, long texts and another language."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from harness import apart, table
from small_tables import result_file

from minbert_hf import Recipe, train

SCORED_ROWS = 1000
LONG_TEXT_WINDOW = 128  # few of CFIMDB's reviews pass 512 tokens


@dataclass(frozen=True)
class Case:
    files: str  # below the data folder, with a place for `train` or `dev`
    label: str
    rows: int
    task: dict[str, Any] = field(default_factory=dict)
    before: dict[str, Any] = field(default_factory=lambda: {"defaults": "plain"})
    after: dict[str, Any] = field(default_factory=dict)

    def read(self, data_dir: Path, split: str, rows: int) -> pd.DataFrame:
        separator = "," if self.files.startswith("tasks/") else "\t"
        frame = pd.read_csv(data_dir / self.files.format(split), sep=separator, keep_default_na=False, na_values=[""])
        return frame.dropna().sample(frac=1, random_state=0).head(rows)


def reading(long_texts: str) -> dict[str, Any]:
    return {"max_length": LONG_TEXT_WINDOW, "long_texts": long_texts}


CASES = {
    "emobank valence, 300 rows": Case("tasks/emobank/{}.csv", "valence", 300, {"range": [1, 5]}),
    "STS, 300 pairs": Case("sts-{}.csv", "similarity", 300, {"range": [0, 5]}),
    "Quora, 300 pairs": Case("quora-{}.csv", "is_duplicate", 300),
    "goemotions, 300 rows": Case("tasks/goemotions/{}.csv", "emotions", 300, {"kind": "multilabel"}),
    "banking77, all 10,003 rows": Case("tasks/banking77/{}.csv", "intent", 10_003),
    "CFIMDB, 400 rows: cut, and in windows": Case(
        "ids-cfimdb-{}.csv", "sentiment", 400, before=reading("cut"), after=reading("windows")
    ),
    "nusax, 500 rows: this backbone, and `auto`": Case(
        "tasks/nusax/{}.csv", "sentiment", 500, before={}, after={"backbone": "auto"}
    ),
}


def score(case: Case, settings: dict[str, Any], backbone: str, data_dir: Path, device: str) -> tuple[str, float]:
    """The name and the value of the task's metric, for the model of the last step."""
    rows, dev = case.read(data_dir, "train", case.rows), case.read(data_dir, "dev", SCORED_ROWS)
    if case.task.get("kind") == "multilabel":  # a small sample lacks the rarest labels
        known = set(rows[case.label].str.split(";").explode())
        dev = dev[dev[case.label].str.split(";").map(known.issuperset)]
    frames = {"train": rows, "dev": dev}
    sources = {split: {"dataset": frame, "columns": {"label": case.label}} for split, frame in frames.items()}
    fields = {"backbone": backbone, "evaluation": {"times": 1, "rows": 100}} | settings
    task = case.task | sources | {"long_texts": fields.pop("long_texts", None)}
    with TemporaryDirectory() as folder:
        result = train(Recipe(tasks={"task": task}, **fields), Path(folder, "run"), device=device).results["task"]
    return result.metric, result.score


def compare(backbone: str, data_dir: Path, runs: Path, device: str) -> str:
    """A result that the folder `runs` already holds is not computed again."""
    runs.mkdir(parents=True, exist_ok=True)
    rows = []
    for name, case in CASES.items():
        scores = []
        for side, settings in {"before": case.before, "after": case.after}.items():
            path = result_file(runs, side, name, seed=0)
            if not path.exists():
                path.write_text(json.dumps(apart(score, case, settings, backbone, data_dir, device)))
            metric, value = json.loads(path.read_text())
            scores.append(f"{value:.3f}")
        rows.append([name, metric, *scores])
    return table(["table", "metric", "plain", "chosen"], rows)
