"""Scores on Quora are flattered by a backbone that saw it in its own training. That is said only beside such scores."""

import re
from pathlib import Path

from minbert_hf.evaluation.record import RunRecord
from minbert_hf.model.configuration import MinBertConfig
from minbert_hf.recipes.recipe import Recipe

SAW_QUORA = ("all-MiniLM-L6-v2", "all-MiniLM-L12-v2")  # as their model cards list it
QUORA = re.compile("quora|qqp", re.IGNORECASE)


def caveat_for_run(config: MinBertConfig, recipe: Recipe) -> str | None:
    """What a reader must know of the dev scores that the model of `config` got under `recipe`."""
    for source in recipe.sources():
        names = [source.file and source.file.name, source.hub, source.subset, source.course_file, source.credit]
        if any(QUORA.search(name) for name in names if isinstance(name, str)):
            return config.caveat or _caveat_of(recipe.backbone)
    return None


def caveat_for_table(config: MinBertConfig, record: RunRecord | None, source: str) -> str | None:
    """Likewise for scores on `source`, which is a path or a `hub:` name. `record` is that of the model's run."""
    name = source if source.startswith("hub:") else Path(source).name
    if not QUORA.search(name):
        return None
    if config.caveat or record is None:
        return config.caveat
    return _caveat_of(record.recipe["backbone"])


def _caveat_of(backbone: str) -> str | None:
    name = backbone.rstrip("/").rpartition("/")[2]
    if name not in SAW_QUORA:
        return None
    return f"The backbone {name} saw Quora pairs in its own training, which flatters any Quora score."
