"""Scores on Quora are flattered by a backbone that saw it in its own training."""

import re

from minbert_hf.recipes.recipe import Recipe

SAW_QUORA = ("all-MiniLM-L6-v2", "all-MiniLM-L12-v2")  # as their model cards list it
QUORA = re.compile("quora|qqp", re.IGNORECASE)


def caveat_of(backbone: str) -> str | None:
    name = backbone.rstrip("/").rpartition("/")[2]
    if name not in SAW_QUORA:
        return None
    return f"The backbone {name} saw Quora pairs in its own training, which flatters any Quora score."


def is_quora(name: str) -> bool:
    """Whether a file or a Hub dataset of this name holds Quora's pairs."""
    return bool(QUORA.search(name))


def reads_quora(recipe: Recipe) -> bool:
    for source in recipe.sources():
        names = [source.file and source.file.name, source.hub, source.subset, source.course_file, source.credit]
        if any(is_quora(name) for name in names if isinstance(name, str)):
            return True
    return False
