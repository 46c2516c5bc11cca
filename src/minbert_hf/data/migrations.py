"""The rows as a run of format 1 had them: its fingerprints, its dev splits and its leak guard.

They are computed again to check that a stored run's data is unchanged, and to know what it has been trained on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from minbert_hf.data.corpus import RawSources, held_out_rows, parse_sources
from minbert_hf.data.examples import Examples
from minbert_hf.data.fingerprints import WITHOUT_PUNCTUATION, digest, folded
from minbert_hf.data.leaks import with_halves
from minbert_hf.data.splits import evenly, in_label_order
from minbert_hf.model.tasks import Task
from minbert_hf.model.tokenization import Row
from minbert_hf.recipes.recipe import Recipe


def format_1_fingerprints(rows: Sequence[Row]) -> np.ndarray:
    """These ignored all punctuation."""
    keys = (tuple(sorted(folded(text).translate(WITHOUT_PUNCTUATION) for text in row)) for row in rows)
    return np.fromiter(map(digest, keys), np.uint64)


@dataclass(frozen=True)
class Format1Corpus:
    tasks: dict[str, Task]
    training_rows: list[Row]
    digests: dict[str, str]  # by source, as the run's record has them


def format_1_corpus(recipe: Recipe, raw: RawSources, known: Mapping[str, Task]) -> Format1Corpus:
    """`raw` still holds the cells such as `#N/A`, which were classes. Each task held out rows of its own."""
    tasks, parts, dev = parse_sources(recipe, raw, known)
    training = {part.name: part.examples for part in parts}
    for name, spec in recipe.tasks.items():
        if not spec.dev:
            examples = training[f"{name}.train"]
            chosen = _dev_rows(examples, tasks[name], spec.dev_fraction, recipe.seed)
            dev[name], training[f"{name}.train"] = examples[chosen], examples.without(chosen)
    held_out = [*held_out_rows(recipe, raw), *(row for examples in dev.values() for row in examples.rows)]
    guarded = format_1_fingerprints(with_halves(held_out))
    for name, examples in training.items():
        training[name] = examples.without(np.flatnonzero(np.isin(format_1_fingerprints(examples.rows), guarded)))
    sources = training | {f"{name}.dev": examples for name, examples in dev.items()}
    rows = [row for examples in training.values() for row in examples.rows]
    return Format1Corpus(tasks, rows, {name: examples.digest() for name, examples in sources.items()})


def _dev_rows(examples: Examples, task: Task, fraction: float, seed: int) -> np.ndarray:
    order = in_label_order(examples, seed)
    if task.labels:
        order = order[1:][np.diff(examples.labels[order]) == 0]
    return np.sort(evenly(order, max(2, round(fraction * len(examples)))))
