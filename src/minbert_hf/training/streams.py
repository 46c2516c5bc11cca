"""The mixture: one stream of rows for each training source and each extra objective."""

import logging
import math
from dataclasses import dataclass, field

import numpy as np
from transformers import PreTrainedTokenizerBase

from minbert_hf.data.cache import Arrays, cached
from minbert_hf.data.corpus import Corpus, TrainingSet
from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.data.plan import Supply
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.sequences import Sequences
from minbert_hf.model.tasks import Task
from minbert_hf.model.tokenization import Row, RowTokenizer
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import Budget, ObjectiveRecipe
from minbert_hf.training.contrastive import Contrastive
from minbert_hf.training.masked_lm import MaskedLanguageModel, load_head
from minbert_hf.training.objectives import Objective, Supervised

logger = logging.getLogger(__name__)

# Without a budget, a small corpus gets more epochs, so that it is trained for about this many steps.
USUAL_EPOCHS, MOST_EPOCHS, FEWEST_STEPS = 3, 20, 200
FEWEST_COMPARED_ROWS = 16  # in a batch of a loss that compares rows with each other


@dataclass(frozen=True)
class Stream:
    group: str  # the task or objective whose loss it adds to
    weight: float
    objective: Objective
    supply: Supply


@dataclass
class StreamBuilder:
    recipe: Recipe
    corpus: Corpus
    model: MinBertForMultitask
    tokenizer: PreTrainedTokenizerBase
    tokenize: RowTokenizer = field(init=False)

    def __post_init__(self) -> None:
        self.tokenize = RowTokenizer(self.tokenizer, self.model.config.max_tokens)

    def build(self) -> list[Stream]:
        """The corpus's training sets in their order, then the objectives."""
        streams = []
        for part in self.corpus.training:
            objective, weight = self._supervised(part), self.recipe.tasks[part.task.name].weight
            supply = Supply(part.name, objective.costs, self._budget(part.source, len(part.examples)))
            streams.append(Stream(part.task.name, weight, objective, supply))
        for name, spec in self.recipe.objectives.items():
            extra = self._on_texts(name, spec) if spec.loss in ("simcse", "mlm") else self._on_pairs(name, spec)
            fewest_rows = FEWEST_COMPARED_ROWS if isinstance(extra, Contrastive) else 1
            if isinstance(extra, Contrastive) and not extra.can_learn():
                raise MinBertError(f"The objective {name!r} compares rows, but its rows are all alike.")
            budget = self._budget(spec, len(extra.costs))
            supply = Supply(name, extra.costs, budget, goes_first=spec.when == "before", fewest_rows=fewest_rows)
            streams.append(Stream(name, spec.weight, extra, supply))
        return streams

    def _budget(self, budget: Budget, rows: int) -> float:
        steps_per_epoch = sum(len(part.examples) for part in self.corpus.training) / self.recipe.batch_size
        default = min(max(math.ceil(FEWEST_STEPS / steps_per_epoch), USUAL_EPOCHS), MOST_EPOCHS)
        return budget.rows or rows * (budget.epochs or self.recipe.epochs or default)

    def _tokens(self, name: str, rows: list[Row]) -> Sequences:
        if not rows:
            raise MinBertError(f"The objective {name!r} has no rows to train on.")
        tokens, truncated = self._tokenized(rows)
        if truncated:
            logger.info(f"{name}: {truncated:,} rows are truncated to {self.tokenize.max_tokens} tokens.")
        return tokens

    def _tokenized(self, rows: list[Row]) -> tuple[Sequences, int]:
        def compute() -> Arrays:
            tokens, truncated = self.tokenize(rows)
            return {"ids": tokens.ids, "lengths": tokens.lengths, "truncated": np.array([truncated])}

        arrays = cached(compute, rows, RowTokenizer, self.tokenize.settings())
        return Sequences(arrays["ids"], arrays["lengths"]), arrays["truncated"].item()

    def _supervised(self, part: TrainingSet) -> Supervised:
        labels = part.examples.labels if part.source.labelled else None
        task, rows, spec = part.task, part.examples.rows, self.recipe.tasks[part.task.name]
        tokens = self._tokens(part.name, rows)
        swapped = self._tokenized([row[::-1] for row in rows])[0] if spec.swap_pairs else None
        weights = self._class_weights(task)
        return Supervised(task, tokens, labels, part.class_sets, weights, swapped, spec.ordinal_smoothing)

    def _labelled(self, task: Task) -> list[TrainingSet]:
        parts = [part for part in self.corpus.training if part.task == task]
        return [part for part in parts if part.source.labelled and part.class_sets is None]

    def _class_weights(self, task: Task) -> np.ndarray | None:
        weights, parts = self.recipe.tasks[task.name].class_weights, self._labelled(task)
        if isinstance(weights, dict):
            return np.array([weights.get(label, 1.0) for label in task.labels or ()])
        if weights is None or not parts:
            return None
        counts = sum(np.bincount(part.examples.labels.astype(int), minlength=task.outputs) for part in parts)
        return np.sum(counts) / (np.count_nonzero(counts) * np.maximum(counts, 1))

    def _on_texts(self, name: str, spec: ObjectiveRecipe) -> Objective:
        parts = [part for part in self.corpus.training if part.task.name in (spec.tasks or self.corpus.tasks)]
        rows: list[Row] = list(dict.fromkeys((text,) for part in parts for row in part.examples.rows for text in row))
        safe = self.corpus.guard.safe(fingerprints(rows))
        logger.info(f"{name}: {len(safe):,} texts; dropped {len(rows) - len(safe):,} that a dev or test split holds.")
        texts, _ = self._tokens(name, [rows[place] for place in safe]).distinct()
        if spec.loss == "mlm":
            head, tokenizer = load_head(self.recipe.backbone, self.model, spec.new_head), self.tokenizer
            return MaskedLanguageModel(
                texts, head, spec.mask_rate, tokenizer.mask_token_id, tokenizer.all_special_ids, len(tokenizer)
            )
        if self.recipe.dropout is None and not self.model.config.hidden_dropout_prob:
            raise MinBertError(f"The objective {name!r} needs dropout, and the backbone has none. Set dropout=0.1.")
        return Contrastive(texts, np.arange(len(texts)).repeat(2).reshape(-1, 2), None, spec.pooling, spec.temperature)

    def _on_pairs(self, name: str, spec: ObjectiveRecipe) -> Objective:
        rows, grades = [], []
        suitable = [task.name for task in self.corpus.tasks.values() if task.pair and task.outputs <= 2]
        for task_name in spec.tasks or suitable:
            if task_name not in suitable:
                raise MinBertError(
                    f"The objective {name!r} needs pairs with a score or two classes, not {task_name!r}."
                )
            task = self.corpus.tasks[task_name]
            low, high = task.range or (0, 1)
            for part in self._labelled(task):
                rows += part.examples.rows
                grades += ((part.examples.labels - low) / (high - low)).tolist()
        if spec.loss == "ranking":  # matches are the second of two classes, or the top fifth of a range
            rows = [row for row, grade in zip(rows, grades, strict=True) if grade >= 0.8]
        texts, places = self._tokens(name, [(text,) for row in rows for text in row]).distinct()
        scores = np.array(grades) if spec.loss == "cosent" else None
        return Contrastive(texts, places.reshape(-1, 2), scores, spec.pooling, spec.temperature)
