"""What an objective is built from: the corpus's rows, as tokens."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from transformers import PreTrainedTokenizerBase

from minbert_hf.data.cache import Arrays, cached
from minbert_hf.data.corpus import Corpus
from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.data.kinds import targets_of
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.sequences import Sequences
from minbert_hf.model.texts import Row
from minbert_hf.model.tokenization import RowTokenizer
from minbert_hf.recipes.recipe import Recipe

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Materials:
    """What the builders of objectives need.

    In each method, `name` is that of the stream or the objective which asks, for messages.
    """

    recipe: Recipe
    corpus: Corpus
    model: MinBertForMultitask
    tokenizer: PreTrainedTokenizerBase
    row_tokenizer: RowTokenizer

    def tokenize_and_report(self, name: str, rows: list[Row]) -> Sequences:
        """The tokens of `rows`, with a notice of how many were cut."""
        if not rows:
            raise MinBertError(f"The objective {name!r} has no rows to train on.")
        tokens, truncated = self.tokenize(rows)
        if truncated:
            logger.info(f"{name}: {truncated:,} rows are truncated to {self.row_tokenizer.max_tokens} tokens.")
        return tokens

    def tokenize(self, rows: list[Row]) -> tuple[Sequences, int]:
        """The tokens of `rows` and how many were cut, from the cache if they are many."""

        def compute() -> Arrays:
            tokens, is_cut = self.row_tokenizer(rows)
            return {"ids": tokens.ids, "lengths": tokens.lengths, "truncated": np.array([is_cut.sum()])}

        arrays = cached(compute, rows, RowTokenizer, self.row_tokenizer.settings())
        return Sequences(arrays["ids"], arrays["lengths"]), arrays["truncated"].item()

    def has_long_texts(self, rows: list[Row]) -> bool:
        """Whether any of the `rows` has more tokens than the model reads at once."""
        room = self.row_tokenizer.max_tokens - 3  # a text has at most one token more than it has bytes
        _, is_cut = self.row_tokenizer([row for row in rows if len(row[0].encode(errors="replace")) > room])
        return bool(is_cut.any())

    def single_texts(self, name: str, tasks: Sequence[str] | None) -> Sequences:
        """Each distinct text of these `tasks`, or of all, that no dev or test split holds."""
        parts = [part for part in self.corpus.training if part.task.name in (tasks or self.corpus.tasks)]
        rows: list[Row] = list(dict.fromkeys((text,) for part in parts for row in part.examples.rows for text in row))
        safe = self.corpus.guard.safe(fingerprints(rows))
        logger.info(f"{name}: {len(safe):,} texts; dropped {len(rows) - len(safe):,} that a dev or test split holds.")
        texts, _ = self.tokenize_and_report(name, [rows[index] for index in safe]).distinct()
        return texts

    def graded_pairs(self, name: str, tasks: Sequence[str] | None) -> tuple[list[Row], np.ndarray]:
        """The pairs of these `tasks`, or of all that suit, and how close each pair's texts are, from 0 to 1."""
        suitable = [task.name for task in self.corpus.tasks.values() if task.pair and targets_of(task).grades_pairs]
        rows = []
        closeness = []
        for task in tasks or suitable:
            if task not in suitable:
                raise MinBertError(f"The objective {name!r} needs pairs with a score or two classes, not {task!r}.")
            for part in self.corpus.labelled_sets(task):
                rows += part.examples.rows
                closeness += targets_of(part.task).closeness(part.examples.labels).tolist()
        return rows, np.array(closeness)

    def distinct_halves(self, name: str, pairs: list[Row]) -> tuple[Sequences, np.ndarray]:
        """Each distinct text of the `pairs` once, and (pairs, 2) indices into those."""
        texts, indices = self.tokenize_and_report(name, [(text,) for pair in pairs for text in pair]).distinct()
        return texts, indices.reshape(-1, 2)
