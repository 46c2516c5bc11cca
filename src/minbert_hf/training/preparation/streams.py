"""The mixture: one stream of rows for each training source, and one for each objective of the recipe."""

import math
from dataclasses import dataclass

from minbert_hf.data.sources import TrainingSet
from minbert_hf.recipes.sections import Budget, ObjectiveRecipe
from minbert_hf.training.objectives.base import Objective
from minbert_hf.training.objectives.cosent import build_cosent
from minbert_hf.training.objectives.masked_lm import build_masked_lm
from minbert_hf.training.objectives.materials import Materials
from minbert_hf.training.objectives.ranking import build_ranking
from minbert_hf.training.objectives.simcse import build_simcse
from minbert_hf.training.objectives.supervised import Supervised, build_supervised
from minbert_hf.training.plan import Stream

# By an objective's `loss`.
BUILDERS = {"cosent": build_cosent, "ranking": build_ranking, "simcse": build_simcse, "mlm": build_masked_lm}

# Without a budget, a small corpus gets more epochs, so that it is trained for about FEWEST_STEPS steps.
USUAL_EPOCHS = 3
MOST_EPOCHS = 20
FEWEST_STEPS = 200


@dataclass(frozen=True, eq=False, kw_only=True)
class LossStream(Stream):
    """A stream with the objective that turns its rows into a loss."""

    objective: Objective
    loss_name: str  # that of its task or objective; the sources of one task add to one loss
    weight: float


@dataclass(frozen=True)
class TaskStream:
    """A training set with its stream. This stays in the main process, so the texts are never sent to the others."""

    training_set: TrainingSet
    objective: Supervised
    stream: LossStream


def build_task_stream(part: TrainingSet, materials: Materials) -> TaskStream:
    """The objective and the stream for one training set, `part`."""
    objective = build_supervised(part, materials)
    stream = LossStream(
        name=part.name,
        lengths=objective.lengths,
        budget=_budget(part.source, len(part.examples), materials),
        objective=objective,
        loss_name=part.task.name,
        weight=materials.recipe.tasks[part.task.name].weight,
    )
    return TaskStream(part, objective, stream)


def build_objective_stream(name: str, spec: ObjectiveRecipe, materials: Materials) -> LossStream:
    """The stream for the entry `name` under a recipe's `objectives`, which is `spec`."""
    objective = BUILDERS[spec.loss](name, spec, materials)
    return LossStream(
        name=name,
        lengths=objective.lengths,
        budget=_budget(spec, len(objective.lengths), materials),
        goes_first=spec.when == "before",
        fewest_rows=objective.fewest_rows,
        objective=objective,
        loss_name=name,
        weight=spec.weight,
    )


def _budget(budget: Budget, rows: int, materials: Materials) -> float:
    """How many rows to draw from a stream that has `rows`."""
    if budget.rows:
        return budget.rows
    recipe = materials.recipe
    steps_per_epoch = sum(len(part.examples) for part in materials.corpus.training) / recipe.batch_size
    default_epochs = min(max(math.ceil(FEWEST_STEPS / steps_per_epoch), USUAL_EPOCHS), MOST_EPOCHS)
    return rows * (budget.epochs or recipe.epochs or default_epochs)
