"""What may be published of a recipe. The names of local files, folders, sheets and columns never are."""

from functools import cache
from pathlib import Path

from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import Columns, Source

LOCAL_FILE = "a local file"


def for_publication(recipe: Recipe) -> Recipe:
    """A copy with placeholders for all that is local."""
    recipe = recipe.model_copy(deep=True)
    recipe.push = None
    recipe.data_dir = recipe.data_dir and Path("data")
    if is_local_model(recipe.backbone):
        recipe.backbone = "local-backbone"
    if recipe.distillation and is_local_model(recipe.distillation.teacher):
        recipe.distillation.teacher = "local-teacher"
    for source in recipe.sources():
        if source.file:
            source.file = Path("local-file")
        if source.course_file and source.course_file not in _course_files():
            source.course_file = "local-file"
        if not source.hub or (source.course_file and recipe.data_dir):
            source.columns = Columns()
        source.sheet = None
    return recipe


def is_local_model(name: str) -> bool:
    """The schema makes a folder's path absolute. Either system's form counts, since a run may have moved."""
    return name.startswith((".", "/", "\\")) or ":" in name


def public_origin(source: Source | None, recipe: Recipe) -> str:
    """Where a source's rows came from, for a card. None stands for dev rows that were held out."""
    if source is None:
        return "held out from the training rows"
    if source.course_file and recipe.data_dir:
        return source.course_file if source.course_file in _course_files() else LOCAL_FILE
    if source.hub:
        return " ".join(filter(None, [source.hub, source.subset]))
    return LOCAL_FILE if source.file else "a dataset in memory"


@cache
def _course_files() -> set[str | None]:
    """These names are public."""
    return {source.course_file for source in Recipe.load("course").sources()}
