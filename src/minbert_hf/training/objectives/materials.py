"""What an objective is built from: the corpus's rows, as tokens."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import chain

import numpy as np
from transformers import PreTrainedTokenizerBase

from minbert_hf.data.cache import CacheEntry
from minbert_hf.data.chunks import map_chunks
from minbert_hf.data.corpus import Corpus
from minbert_hf.data.fingerprints import digests, fingerprints, firsts
from minbert_hf.data.kinds import targets_of
from minbert_hf.data.rows import CHUNK_ROWS, Rows
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.sequences import Sequences
from minbert_hf.model.texts import Row
from minbert_hf.model.tokenization import RowTokenizer
from minbert_hf.model.windows import Windows
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.storage.mapped import Arrays, mapped, spooled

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

    def tokenize_and_report(self, name: str, rows: Rows) -> Sequences:
        """The tokens of `rows`, with a notice of how many were cut."""
        if not rows:
            raise MinBertError(f"The objective {name!r} has no rows to train on.")
        tokens, truncated = self.tokenize(rows)
        if truncated:
            logger.info(f"{name}: {truncated:,} rows are truncated to {self.row_tokenizer.max_tokens} tokens.")
        return tokens

    def tokenize(self, rows: Rows, swapped: bool = False) -> tuple[Sequences, int]:
        """The tokens of `rows`, or of these pairs `swapped`, and how many were cut."""

        def compute(chunk: Sequence[Row]) -> Arrays:
            tokens, is_cut = self.row_tokenizer([row[::-1] for row in chunk] if swapped else chunk)
            return {"ids": tokens.ids, "lengths": tokens.lengths, "is_cut": is_cut}

        arrays = self.tokenized(compute, rows, swapped)
        return Sequences(arrays["ids"], arrays["lengths"]), int(arrays["is_cut"].sum())

    def tokenized(self, compute: Callable[[Sequence[Row]], Arrays], rows: Rows, variant: bool) -> Arrays:
        """What this `variant` of `compute` makes of all `rows` with the tokenizer, from the cache if they are many."""
        settings = compute.__qualname__, variant, self.row_tokenizer.settings()
        entry = CacheEntry.of([compute, RowTokenizer, Windows], settings, rows.digest)
        return entry.get(lambda: spooled(map_chunks(compute, rows, "Tokenising", "threads")), by_row="lengths")

    def has_long_texts(self, rows: Rows) -> bool:
        """Whether any of the `rows` has more tokens than the model reads at once."""
        room = self.row_tokenizer.max_tokens - 3  # a text has at most one token more than it has bytes
        _, truncated = self.tokenize(rows[rows.sizes() > room])
        return bool(truncated)

    def single_texts(self, name: str, tasks: Sequence[str] | None) -> Sequences:
        """Each distinct text of these `tasks`, or of all, that no dev or test split holds."""
        parts = [part for part in self.corpus.training if part.task.name in (tasks or self.corpus.tasks)]
        rows = Rows.of(chain.from_iterable(part.examples.rows.texts() for part in parts), width=1)
        rows = rows[firsts(digests(rows))]
        safe = self.corpus.guard.safe(fingerprints(rows))
        logger.info(f"{name}: {len(safe):,} texts; dropped {len(rows) - len(safe):,} that a dev or test split holds.")
        texts, _ = _distinct(self.tokenize_and_report(name, rows[safe]))
        return texts

    def graded_pairs(self, name: str, tasks: Sequence[str] | None) -> tuple[Rows, np.ndarray]:
        """The pairs of these `tasks`, or of all that suit, and how close each pair's texts are, from 0 to 1."""
        suitable = [task.name for task in self.corpus.tasks.values() if task.pair and targets_of(task).grades_pairs]
        for task in tasks or ():
            if task not in suitable:
                raise MinBertError(f"The objective {name!r} needs pairs with a score or two classes, not {task!r}.")
        parts = [part for task in tasks or suitable for part in self.corpus.labelled_sets(task)]
        rows = Rows.of(chain.from_iterable(part.examples.rows for part in parts), width=2)
        closeness = [targets_of(part.task).closeness(part.examples.labels) for part in parts]
        return rows, mapped(np.concatenate([np.empty(0), *closeness]))

    def distinct_halves(self, name: str, pairs: Rows) -> tuple[Sequences, np.ndarray]:
        """Each distinct text of the `pairs` once, and (pairs, 2) indices into those."""
        texts, indices = _distinct(self.tokenize_and_report(name, pairs.texts()))
        return texts, indices.reshape(-1, 2)


def _distinct(tokens: Sequences) -> tuple[Sequences, np.ndarray]:
    """As `Sequences.distinct`, which would hold all of the `tokens` in memory."""
    sequences = (ids for chunk in _pieces(tokens, np.arange(len(tokens))) for ids in chunk)
    hashes = np.fromiter((int.from_bytes(blake2b(ids.data, digest_size=8).digest()) for ids in sequences), np.uint64)
    kept = firsts(hashes)
    order = hashes[kept].argsort()
    indices = order[hashes[kept].searchsorted(hashes, sorter=order)]
    arrays = spooled({"ids": chunk.ids, "lengths": chunk.lengths} for chunk in _pieces(tokens, kept))
    return Sequences(**arrays), mapped(indices)


def _pieces(tokens: Sequences, indices: np.ndarray) -> Iterator[Sequences]:
    return (tokens[indices[start : start + CHUNK_ROWS]] for start in range(0, len(indices), CHUNK_ROWS))
