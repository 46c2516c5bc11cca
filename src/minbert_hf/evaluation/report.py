"""Score a model on a labelled table, and write a report on where it errs."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from minbert_hf.data.examples import Examples
from minbert_hf.data.kinds import targets_of
from minbert_hf.data.reading import Reading, read_examples
from minbert_hf.data.seen import SeenRows
from minbert_hf.evaluation.embeddings import embedding_cosines, embedding_metrics
from minbert_hf.evaluation.intervals import intervals
from minbert_hf.evaluation.kinds import Scorer, scorer_of
from minbert_hf.evaluation.shared_rows import logits_by_task
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.sections import Columns
from minbert_hf.storage.atomic import staged
from minbert_hf.tables.table import Table
from minbert_hf.tables.writers import write_table

WORST_ERRORS = 100
ERRORS_FILE = "worst-errors.csv"


@dataclass(frozen=True)
class Evaluation:
    """A model's outputs for the labelled rows of a table."""

    scorer: Scorer
    examples: Examples  # the rows that are scored
    logits: np.ndarray  # by row
    cosines: np.ndarray | None  # (rows, 1) if the rows also judge the embeddings
    left_out: dict[str, int]  # how many rows had no label (`skipped`), or each problem

    def summary(self, seen: SeenRows | None) -> dict[str, Any]:
        """The scores and the counts. If the rows that the model has `seen` are known, the rest are scored apart."""
        summary = self._scores(np.arange(len(self.examples))) | self.left_out
        summary["intervals_95"] = self._intervals([self.scorer.default_metric()])
        if by_label := self.scorer.by_label(self.logits, self.examples.labels):
            summary["by_label"] = by_label
        if seen is not None:
            unseen = np.flatnonzero(~seen.contains(self.examples.rows))
            summary |= {"seen": len(self.examples) - len(unseen), "unseen": self._scores(unseen)}
        return summary

    def write_report(self, summary: dict[str, Any], folder: Path) -> None:
        """Write the `summary` with confidence intervals, a plot and the worst errors into `folder`."""
        task = self.scorer.task
        report = {"task": task.name, **summary, "intervals_95": self._intervals(self.scorer.formulas)}
        text_columns = ["text", "text_pair"] if task.pair else ["text"]
        with staged(folder) as staging:
            report |= self.scorer.report(self.logits, self.examples.labels, staging)
            columns = ["line", *text_columns, "label", "prediction", "error"]
            write_table(staging / ERRORS_FILE, columns, self._worst_errors())
            (staging / "report.json").write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")

    def _scores(self, indices: np.ndarray) -> dict[str, Any]:
        scores: dict[str, Any] = {"rows": len(indices)}
        if len(indices):
            labels = self.examples.labels[indices]
            scores |= self.scorer.metrics(self.logits[indices], labels)
            if self.cosines is not None:
                scores |= embedding_metrics(self.scorer, self.cosines[indices], labels)
        return scores

    def _intervals(self, metrics: Iterable[str]) -> dict[str, list[float]]:
        found = intervals(self.scorer, self.logits, self.examples.labels, metrics)
        return {name: list(interval) for name, interval in found.items()}

    def _worst_errors(self) -> list[list[Any]]:
        labels = self.examples.labels
        decisions = self.scorer.decisions(self.logits)
        errors = self.scorer.errors(self.logits, labels)
        worst = np.argsort(-errors, kind="stable")[:WORST_ERRORS]
        return [
            [
                self.examples.line_numbers[row],
                *self.examples.rows[row],
                self.scorer.shown(labels[row], self.examples.rows[row]),
                self.scorer.shown(decisions[row], self.examples.rows[row]),
                round(float(errors[row]), 4),
            ]
            for row in worst
            if errors[row] > 0
        ]


def evaluate_table(
    predictor: Predictor,
    tasks: Sequence[Task],
    table: Table,
    columns: Columns,
    scale: tuple[float, float] | None = None,
) -> dict[str, Evaluation]:
    """Run a model on a table's labelled rows. Each row passes through the encoder once.

    Args:
        predictor: The model.
        tasks: Some of its tasks that take the same inputs.
        table: The rows, with a label column for each of the tasks.
        columns: The column names that the user gave.
        scale: The table's own lowest and highest score, if they are not the tasks'.
    """
    examples = {}
    left_out = {}
    for task in tasks:
        examples[task.name], left_out[task.name] = _scored_rows(predictor, task, table, columns, scale)
    logits = logits_by_task(examples, partial(predictor.logits_all, tasks=list(examples)))
    evaluations = {}
    for task in tasks:
        name = task.name
        scorer = scorer_of(task)
        if not columns.label and scorer.are_own_answers(logits[name], examples[name].labels):
            raise MinBertError(
                f"The scores in {table.name} are this model's own answers. Name the true column with `columns.label`."
            )
        cosines = embedding_cosines(predictor, examples[name].rows) if scorer.judges_embeddings else None
        evaluations[name] = Evaluation(scorer, examples[name], logits[name], cosines, left_out[name])
    return evaluations


def _scored_rows(
    predictor: Predictor, task: Task, table: Table, columns: Columns, scale: tuple[float, float] | None
) -> tuple[Examples, dict[str, int]]:
    """The rows that have a label and get an answer, and the counts of the others."""
    targets = targets_of(task)
    raw = read_examples(table, Reading.find(table, columns, task.pair, task.name, targets.indicators))
    raw = raw.without_placeholders(targets.classes)
    labelled = targets.parse(raw, scale)
    problems = predictor.problems(labelled.rows, task.pair)
    examples = labelled[np.flatnonzero([problem is None for problem in problems])]
    if not len(examples):
        cause = "that the model can read" if problems else "to score"
        raise MinBertError(f"{table.name} has no labelled rows {cause} for task {task.name!r}.")
    return examples, {"skipped": raw.unlabelled, **Counter(str(problem) for problem in problems if problem)}
