"""The rows as a run of format 1 had them: its fingerprints, its dev splits and its leak guard.

They are computed again to check that a stored run's data is unchanged, and to know what it has been trained on.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from minbert_hf.data.examples import Examples
from minbert_hf.data.fingerprints import as_numbers, fingerprints, union
from minbert_hf.data.kinds import targets_of
from minbert_hf.data.leaks import with_halves
from minbert_hf.data.rows import Rows
from minbert_hf.data.sources import RawSources, held_out_rows, parse_sources
from minbert_hf.data.splits import evenly, in_label_order
from minbert_hf.data.text_keys import exact_hashes, folded, without_punctuation
from minbert_hf.model.tasks import Task
from minbert_hf.model.texts import Row
from minbert_hf.recipes.recipe import PLAIN_DEV_FRACTION, Recipe


@dataclass(frozen=True)
class Format1Corpus:
    """What continuing needs of the old corpus."""

    tasks: dict[str, Task]
    training_rows: list[Rows]
    sources: dict[str, Examples]  # by their names in the run's record

    def trained(self) -> np.ndarray:
        """The sorted fingerprints of the training rows, in today's form."""
        return union(*map(fingerprints, self.training_rows))


def format_1_fingerprints(rows: Iterable[Row]) -> np.ndarray:
    """One for each of the `rows`. They ignored all punctuation."""
    keys = (tuple(sorted(without_punctuation(folded(text)) for text in row)) for row in rows)
    return as_numbers(exact_hashes(keys))


def format_1_corpus(recipe: Recipe, raw: RawSources, known: Mapping[str, Task]) -> Format1Corpus:
    """What `build_corpus` gave for these arguments. `raw` must still hold cells such as `#N/A`, which were classes."""
    recipe = recipe.model_copy(update={"tasks": dict(recipe.tasks)})
    for name, spec in recipe.tasks.items():
        if name not in known and not spec.range:  # there was no other kind to find
            recipe.tasks[name] = spec.model_copy(update={"kind": "classification"})
    parsed = parse_sources(recipe, raw, known)
    training = {part.name: part.examples for part in parsed.training}
    dev = dict(parsed.dev)
    for name, spec in recipe.tasks.items():
        if not spec.dev:  # each task held out rows of its own
            examples = training[f"{name}.train"]
            chosen = _dev_rows(examples, parsed.tasks[name], spec.dev_fraction or PLAIN_DEV_FRACTION, recipe.seed)
            dev[name] = examples[chosen]
            training[f"{name}.train"] = examples.without(chosen)
    held_out = [*held_out_rows(recipe, raw), *(examples.rows for examples in dev.values())]
    guarded = union(*(format_1_fingerprints(one) for rows in held_out for one in with_halves(rows)))
    for name, examples in training.items():
        is_leaked = np.isin(format_1_fingerprints(examples.rows), guarded)
        training[name] = examples[np.flatnonzero(~is_leaked)]
    sources = training | {f"{name}.dev": examples for name, examples in dev.items()}
    return Format1Corpus(
        tasks=parsed.tasks,
        training_rows=[examples.rows for examples in training.values()],
        sources=sources,
    )


def format_1_digest(examples: Examples) -> str:
    """As a record of that format has it for these `examples`."""
    return hashlib.sha256(json.dumps(list(examples.rows)).encode() + examples.label_bytes()).hexdigest()


def _dev_rows(examples: Examples, task: Task, fraction: float, seed: int) -> np.ndarray:
    order = in_label_order(task, examples, seed)
    if targets_of(task).classes:  # the first row of each class stayed in training
        order = order[1:][np.diff(examples.labels[order]) == 0]
    return np.sort(evenly(order, max(2, round(fraction * len(examples)))))
