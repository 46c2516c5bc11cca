"""Score a model on a labelled table, and write a report on where it errs."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from minbert_hf.data.atomic import staged
from minbert_hf.data.examples import Examples, RawExamples
from minbert_hf.data.seen import SeenRows
from minbert_hf.data.table import Table
from minbert_hf.data.writers import write_table
from minbert_hf.evaluation import metrics
from minbert_hf.evaluation.caveats import caveat_of, is_quora
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.sections import Columns

RESAMPLES = 1000
WORST_ERRORS = 100


@dataclass(frozen=True)
class Evaluation:
    task: Task
    examples: Examples
    logits: np.ndarray
    summary: dict[str, Any]

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        task: Task,
        table: Table,
        columns: Columns,
        scale: tuple[float, float] | None = None,
        seen: SeenRows | None = None,
    ) -> Self:
        """`seen` are the model's training rows, if they are known."""
        if scale and not (task.range and scale[0] < scale[1]):
            raise MinBertError("--range takes the lowest and the highest score, for a task with scores.")
        raw = RawExamples.read(table, columns, task.pair, task.name).without_placeholders(task.labels)
        examples = raw.for_task(task, scale)
        problems = predictor.problems(examples.rows, task.pair)
        examples = examples[np.flatnonzero([problem is None for problem in problems])]
        if not len(examples):
            raise MinBertError(
                f"{table.name} has no labelled rows to score{' that the model can read' * any(problems)}."
            )
        logits = predictor.logits(task.name, examples.rows)
        if task.range and not columns.label and _are_own_scores(examples.labels, logits[:, 0], task.range):
            raise MinBertError(
                f"The scores in {table.name} are this model's own answers. Name the true column with --label-column."
            )
        cosines = metrics.embedding_cosines(predictor, examples.rows) if metrics.scores_pairs(task) else None

        def scores(rows: np.ndarray) -> dict[str, Any]:
            values, labels = {"rows": len(rows)}, examples.labels[rows]
            if not len(rows):
                return values
            embedding = {} if cosines is None else metrics.embedding_metrics(task, cosines[rows], labels)
            return {**values, **metrics.task_metrics(task, logits[rows], labels), **embedding}

        summary = scores(np.arange(len(examples))) | {"skipped": len(raw.unlabelled)}
        summary.update(Counter(filter(None, problems)))
        if seen is not None:
            unseen = np.flatnonzero(~seen.contains(examples.rows))
            summary |= {"seen": len(examples) - len(unseen), "unseen": scores(unseen)}
        return cls(task, examples, logits, summary)

    def intervals(self) -> dict[str, list[float]]:
        """95% percentile bootstrap intervals over the rows, with a fixed seed."""
        predictions, labels = metrics.decisions(self.task, self.logits), self.examples.labels
        classify = partial(metrics.classification_metrics, classes=self.task.outputs)
        compute, labels = (classify, labels.astype(int)) if self.task.labels else (metrics.correlation_metrics, labels)
        random = np.random.default_rng(0)
        draws = (random.integers(len(labels), size=len(labels)) for _ in range(RESAMPLES))
        samples = [compute(predictions[rows], labels[rows]) for rows in draws]
        return {name: np.percentile([one[name] for one in samples], [2.5, 97.5]).tolist() for name in samples[0]}

    def worst_errors(self) -> list[list[Any]]:
        """Line, texts, label, prediction and error: the probability missing from the true class, or the distance."""
        predictions, labels = metrics.decisions(self.task, self.logits), self.examples.labels
        errors, names = np.abs(predictions - labels), self.task.labels
        if names:
            chances = [softmax(row)[int(label)] for row, label in zip(self.logits, labels, strict=True)]
            errors = (errors > 0) * (1 - np.array(chances))
        return [
            [
                self.examples.numbers[row],
                *self.examples.rows[row],
                *(names[int(value)] if names else round(value, 4) for value in (labels[row], predictions[row])),
                round(float(errors[row]), 4),
            ]
            for row in np.argsort(-errors, kind="stable")[:WORST_ERRORS]
            if errors[row] > 0
        ]

    def write_report(self, folder: Path) -> None:
        from minbert_hf.evaluation import plots

        task, labels = self.task, self.examples.labels
        report = {"task": task.name, **self.summary, "intervals_95": self.intervals()}
        texts = ["text", "text_pair"][: 1 + task.pair]
        with staged(folder) as staging:
            if task.labels is None:
                plots.plot_scatter(labels, self.logits[:, 0], task.name, staging / "scatter.png")
            elif task.outputs <= metrics.MOST_CLASSES_IN_CONFUSION:
                counts = metrics.confusion(task, self.logits, labels)
                plots.plot_confusion(counts, task.labels, task.name, staging / "confusion.png")
                report |= {"classes": task.labels, "confusion": counts.tolist()}
            columns = ["line", *texts, "label", "prediction", "error"]
            write_table(staging / "worst-errors.csv", columns, self.worst_errors())
            (staging / "report.json").write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")


def _are_own_scores(labels: np.ndarray, scores: np.ndarray, bounds: tuple[float, float]) -> bool:
    """No model meets several different true scores this closely, unless it wrote them."""
    return len(set(labels) - set(bounds)) > 1 and bool(np.abs(labels - scores).max() < 1e-4 * (bounds[1] - bounds[0]))


def quora_caveat(model: str, predictor: Predictor, source: str) -> str | None:
    """What a reader must know, if `source` is Quora and the model's backbone saw it."""
    if not is_quora(source if source.startswith("hub:") else Path(source).name):
        return None
    record = RunRecord.read(Path(model))
    return predictor.config.caveat or (caveat_of(record.recipe["backbone"]) if record else None)
