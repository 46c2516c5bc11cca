"""The mixture: one stream for each table that tasks are trained on, and one for each objective of the recipe."""

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from minbert_hf.data.fingerprints import among
from minbert_hf.data.kinds import targets_of
from minbert_hf.data.sources import TrainingSet
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.sections import Budget, ObjectiveRecipe
from minbert_hf.training.objectives.base import Objective
from minbert_hf.training.objectives.cosent import build_cosent
from minbert_hf.training.objectives.masked_lm import build_masked_lm
from minbert_hf.training.objectives.materials import Materials
from minbert_hf.training.objectives.ranking import build_ranking
from minbert_hf.training.objectives.shared_rows import SharedRows
from minbert_hf.training.objectives.simcse import build_simcse
from minbert_hf.training.objectives.supervised import Supervised, build_supervised
from minbert_hf.training.plan import Stream

# By an objective's `loss`.
BUILDERS = {"cosent": build_cosent, "ranking": build_ranking, "simcse": build_simcse, "mlm": build_masked_lm}

# Without a budget, a small corpus gets more epochs, so that it is trained for the `fewest_steps` of its kinds.
USUAL_EPOCHS = 3
MOST_EPOCHS = 20


@dataclass(frozen=True)
class Loss:
    """An objective, and its part in a step's total."""

    name: str  # that of its task or objective; the sources of one task add to one loss
    weight: float
    objective: Objective


@dataclass(frozen=True, eq=False, kw_only=True)
class LossStream(Stream):
    """A stream with the losses on its rows. There are several where tasks share a table."""

    losses: list[Loss]

    @property
    def loss_names(self) -> tuple[str, ...]:
        """Those of its losses."""
        return tuple(loss.name for loss in self.losses)


@dataclass(frozen=True)
class TaskStream:
    """A stream with its training sets. This stays in the main process, so the texts are never sent to the others."""

    shared: SharedRows
    members: list[tuple[TrainingSet, Supervised]]
    stream: LossStream


# Each stream of tasks, with the sequences of it that the plan ever draws.
DrawnRows = list[tuple[TaskStream, np.ndarray]]


def drawn_examples(drawn: DrawnRows) -> Iterator[tuple[TrainingSet, np.ndarray]]:
    """Each training set, with the indices of its examples that are `drawn`."""
    for task_stream, sequences in drawn:
        rows = task_stream.shared.rows_in(sequences)
        for part, _ in task_stream.members:
            yield part, np.flatnonzero(among(task_stream.shared.rows_of(part), rows))


def build_streams(materials: Materials, share_tables: bool) -> tuple[list[TaskStream], list[LossStream]]:
    """The streams of the tasks, and those of the recipe's `objectives`.

    With `share_tables`, the training sets that have the same rows and the same budget form one stream.
    """
    groups: dict[Hashable, list[TrainingSet]] = {}
    for part in materials.corpus.training:
        key = (part.source.rows_key("train"), part.source.epochs, part.source.rows, part.task.pair)
        groups.setdefault(key if share_tables else part.name, []).append(part)
    tables = [(parts, SharedRows.of(parts, materials)) for parts in groups.values()]

    steps_per_epoch = sum(len(shared.tokens) for _, shared in tables) / materials.recipe.rows_per_batch
    epochs = materials.recipe.epochs or plain_epochs(steps_per_epoch, materials.corpus.tasks.values())
    task_streams = [_task_stream(parts, shared, epochs, materials) for parts, shared in tables]
    others = [_objective_stream(name, spec, epochs, materials) for name, spec in materials.recipe.objectives.items()]
    return task_streams, others


def _task_stream(parts: list[TrainingSet], shared: SharedRows, epochs: float, materials: Materials) -> TaskStream:
    members = [(part, build_supervised(part, shared, materials)) for part in parts]
    weights = {name: spec.weight for name, spec in materials.recipe.tasks.items()}
    stream = LossStream(
        name=parts[0].name,
        lengths=shared.tokens.lengths,
        budget=_budget(parts[0].source, len(shared.tokens), epochs),
        losses=[Loss(part.task.name, weights[part.task.name], objective) for part, objective in members],
    )
    return TaskStream(shared, members, stream)


def _objective_stream(name: str, spec: ObjectiveRecipe, epochs: float, materials: Materials) -> LossStream:
    objective = BUILDERS[spec.loss](name, spec, materials)
    return LossStream(
        name=name,
        lengths=objective.lengths,
        budget=_budget(spec, len(objective.lengths), epochs),
        goes_first=spec.when == "before",
        fewest_rows=objective.fewest_rows,
        losses=[Loss(name, spec.weight, objective)],
    )


def plain_epochs(steps_per_epoch: float, tasks: Iterable[Task]) -> int:
    """The epochs for `tasks` whose heads start at random, on rows that fill so many `steps_per_epoch`."""
    fewest_steps = max(targets_of(task).fewest_steps for task in tasks)
    return min(max(math.ceil(fewest_steps / steps_per_epoch), USUAL_EPOCHS), MOST_EPOCHS)


def _budget(budget: Budget, rows: int, epochs: float) -> float:
    """How many rows to draw from a stream that has `rows`. `epochs` is for one that has no `budget` of its own."""
    return budget.rows or rows * (budget.epochs or epochs)
