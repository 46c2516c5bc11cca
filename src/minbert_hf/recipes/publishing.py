"""What may be published of a recipe. The names of local files, folders, sheets and columns never are."""

from pathlib import Path

from minbert_hf.recipes import course
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import Columns, Source

LOCAL_FILE = "a local file"
IN_MEMORY = "a dataset in memory"
HELD_OUT = "held out from the training rows"


def for_publication(recipe: Recipe) -> Recipe:
    """A copy of `recipe` with placeholders for all that is local."""
    recipe = recipe.model_copy(deep=True)
    recipe.push = None
    if recipe.data_dir:
        recipe.data_dir = Path("data")
    if is_local_model(recipe.backbone):
        recipe.backbone = "local-backbone"
    if recipe.distillation and is_local_model(recipe.distillation.teacher):
        recipe.distillation.teacher = "local-teacher"
    for source in recipe.sources():
        if not course.resolved(source, recipe).hub:
            source.columns = Columns()
        if source.file:
            source.file = Path("local-file")
        if source.course_file and source.course_file not in course.public_file_names():
            source.course_file = "local-file"
        source.sheet = None
    return recipe


def is_local_model(name: str) -> bool:
    """Whether `name` is a folder, whose path the schema has made absolute. A run may come from another system."""
    return name.startswith((".", "/", "\\")) or ":" in name


def origin(source: Source | None, recipe: Recipe) -> str:
    """Where the rows of a `source` of `recipe` come from. None stands for dev rows that were held out."""
    if source is None:
        return HELD_OUT
    source = course.resolved(source, recipe)
    if source.file:
        return source.file.name
    if source.hub:
        return " ".join(filter(None, [source.hub, source.subset]))
    return IN_MEMORY


def public_origin(name: str) -> str:
    """What a card may say of an origin with this `name`. A Hub dataset's name has a slash, and a file's cannot."""
    is_public = "/" in name or name in (HELD_OUT, IN_MEMORY) or name in course.public_file_names()
    return name if is_public else LOCAL_FILE
