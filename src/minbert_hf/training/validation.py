"""Score the model that is being trained. Each process predicts its part of the rows, and all get every result."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit

from minbert_hf.data.examples import Examples
from minbert_hf.evaluation.embeddings import embedding_cosines, embedding_metrics
from minbert_hf.evaluation.intervals import intervals
from minbert_hf.evaluation.kinds import scorer_of
from minbert_hf.evaluation.record import TaskResult
from minbert_hf.evaluation.shared_rows import logits_by_task, sharing_rows
from minbert_hf.evaluation.threshold import best_margin
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.model.texts import Row
from minbert_hf.recipes import course
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.training.processes import Processes

ROWS_BETWEEN_POLLS = 256


def chosen_metric(task: Task, recipe: Recipe) -> str:
    """The name of the metric by which `recipe` judges a `task`. One that the task does not have is an error."""
    scorer = scorer_of(task)
    metric = recipe.tasks[task.name].metric or scorer.default_metric()
    if metric not in scorer.formulas:
        raise MinBertError(f"Task {task.name!r}: `metric` must be {' or '.join(scorer.formulas)}, not {metric!r}.")
    if recipe.tasks[task.name].calibrate and not scorer.can_calibrate:
        raise MinBertError(f"Task {task.name!r}: `calibrate` needs a task with classes or labels for whole rows.")
    return metric


@dataclass(frozen=True)
class Outputs:
    """What a model gave for some `examples` of one task."""

    examples: Examples
    logits: np.ndarray
    cosines: np.ndarray | None  # (rows, 1) if the rows also judge the embeddings

    @classmethod
    def concatenate(cls, parts: Sequence[Outputs]) -> Outputs:
        """Those of all `parts`, in order."""
        cosines = [part.cosines for part in parts if part.cosines is not None]
        examples = Examples.concatenate([part.examples for part in parts])
        return cls(
            examples, np.concatenate([part.logits for part in parts]), np.concatenate(cosines) if cosines else None
        )


class Validator:
    """Scores the tasks of a `recipe` with a `predictor` around the live model, over all `processes`."""

    def __init__(self, predictor: Predictor, recipe: Recipe, processes: Processes) -> None:
        self.predictor = predictor
        self.recipe = recipe
        self.processes = processes
        self.scorers = {name: scorer_of(predictor.tasks[name]) for name in recipe.tasks}
        self.metric_names = {name: chosen_metric(predictor.tasks[name], recipe) for name in recipe.tasks}

        unstated = [name for name, spec in recipe.tasks.items() if spec.thresholds is None]
        self.fitted_tasks = [name for name in unstated if self.scorers[name].has_thresholds]
        corrects_heads = any(spec.tune_threshold or spec.calibrate for spec in recipe.tasks.values())
        self.changes_model = bool(self.fitted_tasks) or corrects_heads  # in `results`

    def scores(
        self, examples: Mapping[str, Examples], poll: Callable[[], object], fit_thresholds: bool = False
    ) -> dict[str, float]:
        """Each task's chosen metric on its `examples`.

        Args:
            examples: By task.
            poll: Is called often, and may raise to abandon the work.
            fit_thresholds: First give the model's multi-label tasks the thresholds that suit these rows.
        """
        logits = self._logits(examples, poll)
        if fit_thresholds:
            for name in self.fitted_tasks:
                self._fit_thresholds(name, logits[name], examples[name].labels)
        return {
            name: self.scorers[name].metrics(logits[name], part.labels)[self.metric_names[name]]
            for name, part in examples.items()
        }

    def overall(self, scores: Mapping[str, float]) -> float:
        """The one number by which the best model is chosen, from the tasks' `scores`."""
        if self.recipe.evaluation.overall == "course":
            scores = {name: course.as_counted(self.metric_names[name], score) for name, score in scores.items()}
        return float(np.mean(list(scores.values())))

    def outputs(self, dev: Mapping[str, Examples]) -> dict[str, Outputs]:
        """The model's outputs for each task's `dev` rows."""
        logits = self._logits(dev, poll=lambda: None)
        return {name: Outputs(part, logits[name], self._cosines(name, part)) for name, part in dev.items()}

    def results(self, outputs: Mapping[str, Outputs]) -> dict[str, TaskResult]:
        """All metrics of each task's `outputs`. The model's temperatures and thresholds are fitted on them first."""
        return {name: self._result(name, own) for name, own in outputs.items()}

    def _cosines(self, name: str, dev: Examples) -> np.ndarray | None:
        if not self.scorers[name].judges_embeddings:
            return None
        return self._compute(lambda rows: {name: embedding_cosines(self.predictor, rows)}, list(dev.rows))[name]

    def _fit_thresholds(self, name: str, logits: np.ndarray, labels: np.ndarray) -> None:
        task = self.scorers[name].fitted(logits, labels)
        self.predictor.config.replace_task(task)
        self.predictor.tasks[name] = task
        self.scorers[name] = scorer_of(task)

    def _logits(self, examples: Mapping[str, Examples], poll: Callable[[], object]) -> dict[str, np.ndarray]:
        logits: dict[str, np.ndarray] = {}
        for group in sharing_rows(examples):
            predict = partial(self.predictor.logits_all, tasks=list(group))
            logits |= logits_by_task(group, partial(self._compute, predict, poll=poll))
        return logits

    def _result(self, name: str, outputs: Outputs) -> TaskResult:
        spec = self.recipe.tasks[name]
        head = self.predictor.model.head(self.scorers[name].task)
        dev = outputs.examples
        logits = outputs.logits
        temperature = threshold = None
        if spec.calibrate:
            temperature = self.scorers[name].temperature(logits, dev.labels)
            head.scale_logits(1 / temperature)
            logits = logits / temperature
        if name in self.fitted_tasks:
            self._fit_thresholds(name, logits, dev.labels)
        if spec.tune_threshold:
            margin = best_margin(logits[:, 1] - logits[:, 0], dev.labels, self.metric_names[name])
            head.favour_second_class(margin)
            logits[:, 1] += margin
            threshold = float(expit(-margin))

        scorer = self.scorers[name]
        metrics = scorer.metrics(logits, dev.labels)
        if outputs.cosines is not None:
            metrics |= embedding_metrics(scorer, outputs.cosines, dev.labels)
        (interval,) = intervals(scorer, logits, dev.labels, [self.metric_names[name]]).values()
        return TaskResult(
            rows=len(dev),
            metric=self.metric_names[name],
            metrics=metrics,
            interval=interval,
            confusion=scorer.confusion(logits, dev.labels),
            by_label=scorer.by_label(logits, dev.labels),
            threshold=threshold,
            temperature=temperature,
        )

    def _compute(
        self,
        predict: Callable[[list[Row]], Mapping[str, np.ndarray]],
        rows: list[Row],
        poll: Callable[[], object] = lambda: None,
    ) -> dict[str, np.ndarray]:
        """`predict(rows)`, which gives named arrays, with the rows divided among the processes."""
        self.predictor.model.eval()
        chunk_size = ROWS_BETWEEN_POLLS * self.processes.count
        parts = defaultdict(list)
        for start in range(0, len(rows), chunk_size):
            chunk = rows[start : start + chunk_size]
            own = np.array_split(range(len(chunk)), self.processes.count)[self.processes.rank]
            for outputs in self.processes.gather(predict([chunk[index] for index in own])):
                for name, values in outputs.items():
                    parts[name].append(values)
            poll()
        return {name: np.concatenate(arrays) for name, arrays in parts.items()}
