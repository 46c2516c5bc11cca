"""Find a source and open it: a file, a Hub dataset or a dataset in memory."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi

from minbert_hf.data.arrow import dataset_table
from minbert_hf.data.files import open_table
from minbert_hf.data.table import Table
from minbert_hf.model.errors import MinBertError
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import Columns, Source

HUB_PATIENCE_SECONDS = 10
HUB_SPLITS = {"dev": "validation", "test": "test"}


def local_file(source: Source, recipe: Recipe) -> Path | None:
    if source.course_file and recipe.data_dir:
        return recipe.data_dir / source.course_file
    return source.file


def hub_split(source: Source, role: str) -> str:
    return source.split or HUB_SPLITS.get(role, "train")


@contextmanager
def open_source(source: Source, role: str, recipe: Recipe) -> Iterator[Table]:
    """`role` is `train`, `dev` or `test`."""
    if path := local_file(source, recipe):
        with open_table(path, source.columns, source.encoding or recipe.encoding, source.sheet, source.header) as table:
            yield table
    elif source.dataset is not None:
        yield dataset_table(f"The {role} dataset", source.dataset)
    elif source.hub:
        split = hub_split(source, role)
        yield _hub_table(source.hub, source.subset, split, bool(source.course_file))
    else:
        raise MinBertError(f"{source.course_file} is not on the Hub. Name the folder that holds it with --data-dir.")


@contextmanager
def open_input(
    name: str, columns: Columns, encoding: str, sheet: str | None = None, header: bool = True
) -> Iterator[Table]:
    """A command's FILE: a path, or `hub:ORG/NAME[/SUBSET]:SPLIT`."""
    if not name.startswith("hub:"):
        with open_table(name, columns, encoding, sheet, header) as table:
            yield table
    elif match := re.fullmatch(r"hub:([^/:]+/[^/:]+)(?:/([^:]+))?:(.+)", name):
        yield _hub_table(match[1], match[2], match[3], has_course_file=False)
    else:
        raise MinBertError(f"Write a Hub dataset as hub:ORG/NAME[/SUBSET]:SPLIT, not {name}.")


def _hub_table(repo: str, subset: str | None, split: str, has_course_file: bool) -> Table:
    import datasets

    # `load_dataset` retries for a long time. After one quick look has failed, let it try only its cache.
    failure, was_offline = None, datasets.config.HF_HUB_OFFLINE
    try:
        HfApi().dataset_info(repo, timeout=HUB_PATIENCE_SECONDS)
    except Exception as error:  # the Hub's errors and those of its HTTP library share no narrower class
        failure, datasets.config.HF_HUB_OFFLINE = error, True
    try:
        name = "/".join(filter(None, [repo, subset]))
        return dataset_table(f"{name} ({split})", datasets.load_dataset(repo, subset, split=split))
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        cause = str(failure or error).strip().partition("\n")[0] or type(failure or error).__name__
        advice = " To train from local files, name a folder in the CS224N layout with --data-dir." * has_course_file
        raise MinBertError(
            f"Cannot {'reach' if failure else 'load'} the Hub dataset {repo} ({cause:.200}).{advice}"
        ) from None
    finally:
        datasets.config.HF_HUB_OFFLINE = was_offline
