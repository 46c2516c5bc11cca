"""Open what a recipe or a command names: a file, a Hub dataset or a dataset in memory."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from minbert_hf.model.errors import MinBertError
from minbert_hf.recipes import course
from minbert_hf.recipes.sections import Columns, Source, is_dataset, is_frame
from minbert_hf.tables.arrow import dataset_table
from minbert_hf.tables.files import open_table
from minbert_hf.tables.frames import frame_table
from minbert_hf.tables.hub_datasets import read_hub_dataset
from minbert_hf.tables.table import Table

HUB_INPUT = re.compile(r"hub:(?P<repo>[^/:]+/[^/:]+)(?:/(?P<subset>[^:]+))?:(?P<split>.+)")


@contextmanager
def open_source(source: Source, role: str, encoding: str) -> Iterator[Table]:
    """Open a recipe's `source`. `role` is `train`, `extra`, `dev` or `test`, and `encoding` the recipe's default."""
    if source.file:
        with open_table(source.file, source.columns, source.encoding or encoding, source.sheet, source.header) as table:
            yield table
    elif source.hub:
        yield read_hub_dataset(source.hub, source.subset, source.hub_split(role), course.offline_advice(source))
    else:
        yield _in_memory(source.dataset, f"The {role} dataset")


@contextmanager
def open_input(
    rows: Any, columns: Columns, encoding: str, sheet: str | None = None, header: bool = True
) -> Iterator[Table]:
    """Open `rows`: a path, `hub:ORG/NAME[/SUBSET]:SPLIT`, a DataFrame or a dataset. The rest is as in `open_table`."""
    if not isinstance(rows, str | Path):
        yield _in_memory(rows, "The dataset")
    elif not str(rows).startswith("hub:"):
        with open_table(rows, columns, encoding, sheet, header) as table:
            yield table
    elif match := HUB_INPUT.fullmatch(str(rows)):
        yield read_hub_dataset(match["repo"], match["subset"], match["split"])
    else:
        raise MinBertError(f"Write a Hub dataset as hub:ORG/NAME[/SUBSET]:SPLIT, not {rows}.")


def _in_memory(rows: Any, name: str) -> Table:
    if is_frame(rows):
        return frame_table(name, rows)
    if is_dataset(rows):
        return dataset_table(name, rows)
    raise MinBertError(f"Expected a file name, a DataFrame or a `datasets.Dataset`, not a {type(rows).__name__}.")
