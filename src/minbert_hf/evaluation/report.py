"""Score a model on a labelled table, and write a report on where it errs."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from minbert_hf.data.examples import Examples, RawExamples
from minbert_hf.data.kinds import targets_of
from minbert_hf.data.seen import SeenRows
from minbert_hf.evaluation.embeddings import embedding_cosines, embedding_metrics
from minbert_hf.evaluation.kinds import Scorer, scorer_of
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.sections import Columns
from minbert_hf.storage.atomic import staged
from minbert_hf.tables.table import Table
from minbert_hf.tables.writers import write_table

RESAMPLES = 1000
WORST_ERRORS = 100
ERRORS_FILE = "worst-errors.csv"


@dataclass(frozen=True)
class Evaluation:
    """A model's outputs for the labelled rows of a table."""

    scorer: Scorer
    examples: Examples  # the rows that are scored
    logits: np.ndarray  # (rows, outputs)
    cosines: np.ndarray | None  # (rows, 1) if the rows also judge the embeddings
    left_out: dict[str, int]  # how many rows had no label (`skipped`), or each problem

    @classmethod
    def of(
        cls, predictor: Predictor, task: Task, table: Table, columns: Columns, scale: tuple[float, float] | None = None
    ) -> Self:
        """Run the model.

        Args:
            predictor: The model.
            task: One of its tasks.
            table: The labelled rows.
            columns: The column names that the user gave.
            scale: The table's own lowest and highest score, if they are not the task's.
        """
        targets = targets_of(task)
        raw = RawExamples.read(table, columns, task.pair, task.name).without_placeholders(targets.classes)
        labelled = targets.parse(raw, scale)
        problems = predictor.problems(labelled.rows, task.pair)
        examples = labelled[np.flatnonzero([problem is None for problem in problems])]
        if not len(examples):
            cause = "that the model can read" if problems else "to score"
            raise MinBertError(f"{table.name} has no labelled rows {cause}.")
        scorer = scorer_of(task)
        logits = predictor.logits(task.name, examples.rows)
        if not columns.label and scorer.are_own_answers(logits, examples.labels):
            raise MinBertError(
                f"The scores in {table.name} are this model's own answers. Name the true column with `columns.label`."
            )
        cosines = embedding_cosines(predictor, examples.rows) if scorer.judges_embeddings else None
        left_out = {"skipped": len(raw.unlabelled), **Counter(str(problem) for problem in problems if problem)}
        return cls(scorer, examples, logits, cosines, left_out)

    def summary(self, seen: SeenRows | None) -> dict[str, Any]:
        """The scores and the counts. If the rows that the model has `seen` are known, the rest are scored apart."""
        summary = self._scores(np.arange(len(self.examples))) | self.left_out
        if seen is not None:
            unseen = np.flatnonzero(~seen.contains(self.examples.rows))
            summary |= {"seen": len(self.examples) - len(unseen), "unseen": self._scores(unseen)}
        return summary

    def write_report(self, summary: dict[str, Any], folder: Path) -> None:
        """Write the `summary` with confidence intervals, a plot and the worst errors into `folder`."""
        task = self.scorer.task
        report = {"task": task.name, **summary, "intervals_95": self._intervals()}
        text_columns = ["text", "text_pair"] if task.pair else ["text"]
        with staged(folder) as staging:
            report |= self.scorer.plot(self.logits, self.examples.labels, staging)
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

    def _intervals(self) -> dict[str, list[float]]:
        """95% percentile bootstrap intervals over the rows, with a fixed seed."""
        labels, decisions = self.scorer.values(self.logits, self.examples.labels)
        formulas = self.scorer.formulas
        samples: dict[str, list[float]] = {name: [] for name in formulas}
        random = np.random.default_rng(0)
        for _ in range(RESAMPLES):
            rows = random.integers(len(labels), size=len(labels))
            for name, formula in formulas.items():
                samples[name].append(formula(labels[rows], decisions[rows]))
        return {name: np.percentile(values, [2.5, 97.5]).tolist() for name, values in samples.items()}

    def _worst_errors(self) -> list[list[Any]]:
        labels, decisions = self.scorer.values(self.logits, self.examples.labels)
        errors = self.scorer.errors(self.logits, labels)
        worst = np.argsort(-errors, kind="stable")[:WORST_ERRORS]
        return [
            [
                self.examples.line_numbers[row],
                *self.examples.rows[row],
                self.scorer.shown(labels[row]),
                self.scorer.shown(decisions[row]),
                round(float(errors[row]), 4),
            ]
            for row in worst
            if errors[row] > 0
        ]
