"""Score the model that is being trained. Each process predicts its part of the rows, and all get every result."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from scipy.special import expit

from minbert_hf.data.examples import Examples
from minbert_hf.evaluation import metrics
from minbert_hf.evaluation.record import TaskResult
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tokenization import Row
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.training.processes import Processes
from minbert_hf.training.threshold import best_margin

ROWS_BETWEEN_POLLS = 256


class Validator:
    def __init__(self, predictor: Predictor, recipe: Recipe, processes: Processes) -> None:
        self.predictor, self.recipe, self.processes = predictor, recipe, processes
        self.model = predictor.torch_model("be trained")
        self.tasks = {name: predictor.tasks[name] for name in recipe.tasks}
        self.metric = {
            name: recipe.tasks[name].metric or metrics.main_metric(task) for name, task in self.tasks.items()
        }

    def scores(self, examples: Mapping[str, Examples], poll: Callable[[], object]) -> dict[str, float]:
        """Each task's main metric. `poll` is called often, and may raise to abandon the work."""
        scores = {}
        for name, part in examples.items():
            logits = self._shared(partial(self.predictor.logits, name), part.rows, poll)
            scores[name] = metrics.task_metrics(self.tasks[name], logits, part.labels)[self.metric[name]]
        return scores

    def overall(self, scores: Mapping[str, float]) -> float:
        """The course counts a correlation r as (r + 1) / 2."""
        rescale = self.recipe.evaluation.overall == "course"
        return float(np.mean([(r + 1) / 2 if rescale and self.tasks[name].range else r for name, r in scores.items()]))

    def result(self, name: str, dev: Examples) -> TaskResult:
        """All of a task's metrics. If the recipe says so, this first moves the head's decision threshold."""
        task, threshold, confusion = self.tasks[name], None, None
        logits = self._shared(partial(self.predictor.logits, name), dev.rows)
        if self.recipe.tasks[name].tune_threshold:
            margin = best_margin(logits[:, 1] - logits[:, 0], dev.labels, self.metric[name])
            self.model.head(task).favour_second_class(margin)
            logits[:, 1] += margin
            threshold = float(expit(-margin))
        values = metrics.task_metrics(task, logits, dev.labels)
        if metrics.scores_pairs(task):
            cosines = self._shared(partial(metrics.embedding_cosines, self.predictor), dev.rows)
            values |= metrics.embedding_metrics(task, cosines, dev.labels)
        if task.labels and task.outputs <= metrics.MOST_CLASSES_IN_CONFUSION:
            confusion = metrics.confusion(task, logits, dev.labels).tolist()
        return TaskResult(
            rows=len(dev), metric=self.metric[name], metrics=values, confusion=confusion, threshold=threshold
        )

    def _shared(
        self, predict: Callable[[list[Row]], np.ndarray], rows: list[Row], poll: Callable[[], object] = lambda: None
    ) -> np.ndarray:
        self.model.eval()
        own, parts = slice(self.processes.index, None, self.processes.count), []
        size = ROWS_BETWEEN_POLLS * self.processes.count
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            outputs = torch.from_numpy(predict(chunk[own]))
            whole = outputs.new_zeros(len(chunk), outputs.shape[1])
            whole[own] = outputs
            parts.append(self.processes.sum(whole).cpu())
            poll()
        return torch.cat(parts).numpy()
