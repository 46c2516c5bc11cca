"""What `defaults: auto` chooses for a recipe, from its backbone and its rows. docs/recipes.md gives the reasons."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from minbert_hf.data.describe import describe_task
from minbert_hf.data.fingerprints import among, fingerprints
from minbert_hf.data.kinds import targets_of
from minbert_hf.data.sources import RawSources
from minbert_hf.evaluation.kinds import scorer_of
from minbert_hf.evaluation.metrics import pearson
from minbert_hf.model.configuration import MinBertConfig
from minbert_hf.model.kinds import Classification
from minbert_hf.model.pooling import TextPooling
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.training.optimizer import default_lr
from minbert_hf.training.preparation.streams import MOST_EPOCHS, plain_epochs

Choices = dict[str, Any]  # nested as a recipe is

SMALL_TABLE = 2500  # training rows
FEW_ROWS_IN_A_CLASS = 300  # on average
FOLDS = 3
SMALL_BATCH = 16
# For heads that start from the rows, which need far fewer steps.
USUAL_STEPS = 150
STEPS_FOR_EACH_CLASS = 5
EPOCHS = (2, 5)  # the fewest and the most
FEWEST_STEPS = 30
FROZEN_STEPS = 400
LOGIT_ADJUSTMENT = 0.4
TELLING_CORRELATION = 0.25  # between the labels of pairs and their cosines
PAIRS_COMPARED = 300

PLAIN_HEAD = {"pooling": "cls", "head": "dense", "head_start": "random"}
NORMALIZED_HEAD = {"head": "normalized", "head_start": "from_rows"}
COSINE_HEAD = {"encoding": "siamese", "head": "cosine", "head_start": "from_rows"}


@dataclass
class Chooser:
    """Chooses for a `recipe` with these `raw` rows, on a backbone with this `config`.

    `trained` are the sorted fingerprints of the rows that its own heads have learnt, and `device` is where it computes.
    """

    recipe: Recipe
    raw: RawSources
    config: MinBertConfig
    trained: np.ndarray
    device: torch.device

    def choices(self) -> Choices:
        """A value for each open setting. `Recipe.filled` passes over those that the recipe states."""
        by_task = {name: self._for_task(task) for name, task in self.tasks.items()}
        specs = self.recipe.filled({"tasks": by_task}).tasks
        has_own_split = any(spec.dev or spec.dev_fraction for spec in specs.values())
        folds = FOLDS if self.rows <= SMALL_TABLE and not has_own_split else 0
        starts_from_rows = all(spec.head_start == "from_rows" for spec in specs.values())
        return {"tasks": by_task, "evaluation": {"folds": folds}, **self._budget(starts_from_rows)}

    @cached_property
    def known(self) -> dict[str, Task]:
        """The tasks for which the backbone has heads."""
        return self.config.all_tasks()

    @cached_property
    def tasks(self) -> dict[str, Task]:
        """As the rows describe them, before any choice."""
        return {name: describe_task(name, self.recipe, rows, self.known.get(name)) for name, rows in self.raw.items()}

    @cached_property
    def rows(self) -> int:
        """For training. Tasks that share a table count it once."""
        tables: dict[Any, int] = {}
        for name, spec in self.recipe.tasks.items():
            for key, source in spec.training_sources().items():
                table = source.rows_key("train")
                tables[table] = max(tables.get(table, 1), len(self.raw[name][key].rows))
        return sum(tables.values())

    @cached_property
    def is_frozen(self) -> bool:
        """Whether only heads are trained."""
        has_other_heads = not self.known.keys() <= self.recipe.tasks.keys()
        return self.recipe.freeze == "encoder" or (self.recipe.freeze == "auto" and has_other_heads)

    @cached_property
    def has_sentence_vectors(self) -> bool:
        """Whether the backbone was trained to give them."""
        return self.config.embedding is not None or any(task.pooling == "mean" for task in self.known.values())

    @cached_property
    def pooling(self) -> TextPooling:
        """That of the backbone's sentence vectors."""
        return self.config.get_embedding().pooling

    def _for_task(self, task: Task) -> Choices:
        if task.reads_tokens:
            return {}
        spec = self.recipe.tasks[task.name]
        choices: Choices = {}
        if scorer_of(task).can_calibrate:
            choices["calibrate"] = self._has_unseen_rows_of_most_classes(task)
        if isinstance(task.output, Classification) and not spec.class_weights:
            choices["logit_adjustment"] = LOGIT_ADJUSTMENT if self._is_small(task) else 0.0
        if task.name in self.known:
            return choices
        if not task.pair:
            choices["long_texts"] = "cut" if self.recipe.max_length else "windows"
        if not spec.train.labelled:
            return choices
        if spec.pooling or spec.head or spec.encoding:  # the recipe has begun to shape the head, and keeps all of it
            return choices | {"head_start": "from_rows" if task.head == "normalized" else "random"}
        return choices | self._head(task)

    def _is_small(self, task: Task) -> bool:
        return len(self.raw[task.name]["train"].rows) <= SMALL_TABLE

    def _head(self, task: Task) -> Choices:
        if task.pair:
            may_use_cosine = self.has_sentence_vectors and task.output.follows_cosine
            if may_use_cosine and (self._is_small(task) or self.is_frozen) and self._cosines_tell(task):
                return {"pooling": self.pooling, **COSINE_HEAD}
            return {"encoding": "joint", **PLAIN_HEAD}
        rows = len(self.raw[task.name]["train"].rows)
        is_sparse = isinstance(task.output, Classification) and rows < FEW_ROWS_IN_A_CLASS * task.output.size
        if self._is_small(task) or is_sparse or self.is_frozen:
            return {"pooling": self.pooling, **NORMALIZED_HEAD}
        return PLAIN_HEAD

    def _cosines_tell(self, task: Task) -> bool:
        source = self.recipe.tasks[task.name].train
        if source.classes:
            return False
        sample = targets_of(task).parse(self.raw[task.name]["train"], source.range).sample(PAIRS_COMPARED, seed=0)
        predictor = Predictor.from_pretrained(self.recipe.backbone, str(self.device), dtype="float32")
        texts, _ = predictor.row_tokenizer(sample.rows.texts())
        (vectors,) = predictor.backend.vectors(texts, [self.pooling])
        correlation = pearson(sample.labels, torch.cosine_similarity(vectors[0::2], vectors[1::2]).numpy())
        return abs(correlation) >= TELLING_CORRELATION

    def _has_unseen_rows_of_most_classes(self, task: Task) -> bool:
        """Rows that a head has learnt would make it look too sure, and so might those of its new classes alone."""
        spec = self.recipe.tasks[task.name]
        if spec.dev or not len(self.trained) or task.name not in self.known or spec.train.classes:
            return True
        examples = targets_of(task).parse(self.raw[task.name]["train"])
        unseen = examples[~among(fingerprints(examples.rows), self.trained)]
        _, classes = targets_of(task).occurrences(unseen.labels)
        return 2 * len(set(classes)) > task.output.size

    def _budget(self, starts_from_rows: bool) -> Choices:
        is_quick = starts_from_rows and not any(scorer_of(task).has_thresholds for task in self.tasks.values())
        is_short = is_quick and self.rows <= SMALL_TABLE and not self.is_frozen
        batch_size = self.recipe.batch_size or (SMALL_BATCH if is_short else self.recipe.rows_per_batch)
        steps_per_epoch = self.rows / batch_size
        epochs = plain_epochs(steps_per_epoch, self.tasks.values())
        if starts_from_rows and self.is_frozen:
            epochs = max(math.ceil(FROZEN_STEPS / steps_per_epoch), epochs)
        elif is_short:
            steps = max(USUAL_STEPS, *(STEPS_FOR_EACH_CLASS * task.output.size for task in self.tasks.values()))
            epochs = int(np.clip(round(steps / steps_per_epoch), *EPOCHS))
            epochs = min(max(epochs, math.ceil(FEWEST_STEPS / steps_per_epoch)), MOST_EPOCHS)
        optimizer = {"lr": default_lr(self.config, is_short_run=True)} if is_short else {}
        return {"batch_size": batch_size, "epochs": float(epochs), "optimizer": optimizer}
