"""Score the model that is being trained. Each process predicts its part of the rows, and all get every result."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from scipy.special import expit

from minbert_hf.data.examples import Examples
from minbert_hf.evaluation.embeddings import embedding_cosines, embedding_metrics
from minbert_hf.evaluation.kinds import scorer_of
from minbert_hf.evaluation.record import TaskResult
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
    return metric


class Validator:
    """Scores the tasks of a `recipe` with a `predictor` around the live model, over all `processes`."""

    def __init__(self, predictor: Predictor, recipe: Recipe, processes: Processes) -> None:
        self.predictor = predictor
        self.recipe = recipe
        self.processes = processes
        self.scorers = {name: scorer_of(predictor.tasks[name]) for name in recipe.tasks}
        self.metric_names = {name: chosen_metric(predictor.tasks[name], recipe) for name in recipe.tasks}

    def scores(self, examples: Mapping[str, Examples], poll: Callable[[], object]) -> dict[str, float]:
        """Each task's chosen metric on its `examples`. `poll` is called often, and may raise to abandon the work."""
        scores = {}
        for name, part in examples.items():
            logits = self._compute(partial(self.predictor.logits, name), part.rows, poll)
            scores[name] = self.scorers[name].metrics(logits, part.labels)[self.metric_names[name]]
        return scores

    def overall(self, scores: Mapping[str, float]) -> float:
        """The one number by which the best model is chosen, from the tasks' `scores`."""
        if self.recipe.evaluation.overall == "course":
            scores = {name: course.as_counted(self.metric_names[name], score) for name, score in scores.items()}
        return float(np.mean(list(scores.values())))

    def result(self, name: str, dev: Examples) -> TaskResult:
        """All metrics of the task `name` on its `dev` rows. If the recipe says so, its threshold is tuned first."""
        scorer = self.scorers[name]
        logits = self._compute(partial(self.predictor.logits, name), dev.rows)
        threshold = None
        if self.recipe.tasks[name].tune_threshold:
            margin = best_margin(logits[:, 1] - logits[:, 0], dev.labels, self.metric_names[name])
            self.predictor.model.head(scorer.task).favour_second_class(margin)
            logits[:, 1] += margin
            threshold = float(expit(-margin))
        metrics = scorer.metrics(logits, dev.labels)
        if scorer.judges_embeddings:
            cosines = self._compute(partial(embedding_cosines, self.predictor), dev.rows)
            metrics |= embedding_metrics(scorer, cosines, dev.labels)
        return TaskResult(
            rows=len(dev),
            metric=self.metric_names[name],
            metrics=metrics,
            confusion=scorer.confusion(logits, dev.labels),
            threshold=threshold,
        )

    def _compute(
        self, predict: Callable[[list[Row]], np.ndarray], rows: list[Row], poll: Callable[[], object] = lambda: None
    ) -> np.ndarray:
        """`predict(rows)`, with the rows divided among the processes."""
        self.predictor.model.eval()
        own = slice(self.processes.rank, None, self.processes.count)
        chunk_size = ROWS_BETWEEN_POLLS * self.processes.count
        parts = []
        for start in range(0, len(rows), chunk_size):
            chunk = rows[start : start + chunk_size]
            outputs = torch.from_numpy(predict(chunk[own]))
            whole = outputs.new_zeros(len(chunk), outputs.shape[1])
            whole[own] = outputs
            parts.append(self.processes.sum(whole).cpu())
            poll()
        return torch.cat(parts).numpy()
