"""The data folder of Stanford's CS224N project, which a recipe's `data_dir` names, and its overall score.

The built-in recipes give each source both a Hub dataset and a `course_file`. Here a source becomes one or the other, so
that the rest of the package knows only ordinary files and datasets.
"""

from functools import cache
from pathlib import Path

from minbert_hf.model.errors import MinBertError
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import Source

HELD_OUT_FILES = ("*-test-student.csv", "*-dev.csv")


def resolved(source: Source, recipe: Recipe) -> Source:
    """The same `source`, as a plain file if `recipe` has a folder that stands in for the Hub."""
    if not (source.course_file and recipe.data_dir):
        return source
    return source.model_copy(update={"file": recipe.data_dir / source.course_file, "hub": None})


def sources_to_read(recipe: Recipe, task: str) -> dict[str, Source]:
    """The resolved sources of a `task` by key. A test file need not exist; `held_out_files` has those that do."""
    if recipe.data_dir and not recipe.data_dir.is_dir():
        raise MinBertError(f"`data_dir` {recipe.data_dir} is not a folder.")
    sources = {}
    for key, source in recipe.tasks[task].sources().items():
        if source.course_file and not source.hub and not recipe.data_dir:
            raise MinBertError(
                f"{source.course_file} is not on the Hub. Name the folder that holds it with `data_dir`."
            )
        if not (key == "test" and source.course_file and recipe.data_dir):
            sources[key] = resolved(source, recipe)
    return sources


def held_out_files(recipe: Recipe) -> list[Path]:
    """The folder's dev and test files that are no dev source of `recipe`. They are kept out of training too."""
    if not recipe.data_dir:
        return []
    files = {path for pattern in HELD_OUT_FILES for path in recipe.data_dir.glob(pattern)}
    in_use = {resolved(task.dev, recipe).file for task in recipe.tasks.values() if task.dev}
    return sorted(path for path in files if path not in in_use)


def offline_advice(source: Source) -> str:
    """The end of a message that says that the Hub dataset of `source` cannot be loaded."""
    if not source.course_file:
        return ""
    return " To train from local files, name a folder in the CS224N layout with `data_dir`."


@cache
def public_file_names() -> set[str]:
    """The course's own files, which a card may name."""
    return {source.course_file for source in Recipe.load("course").sources() if source.course_file}


def as_counted(metric: str, score: float) -> float:
    """A task's `score` by some `metric`, as it counts in the course's overall score: a correlation r as (r + 1) / 2."""
    return (score + 1) / 2 if metric in ("pearson", "spearman") else score
