"""Open what a recipe or a command names: a file, a Hub dataset or a dataset in memory."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from minbert_hf.model.errors import MinBertError
from minbert_hf.recipes import course
from minbert_hf.recipes.sections import Columns, Source
from minbert_hf.tables.arrow import dataset_table
from minbert_hf.tables.files import open_table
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
        yield dataset_table(f"The {role} dataset", source.dataset)


@contextmanager
def open_input(
    name: str, columns: Columns, encoding: str, sheet: str | None = None, header: bool = True
) -> Iterator[Table]:
    """Open a path, or a `name` of the form `hub:ORG/NAME[/SUBSET]:SPLIT`. The other arguments are `open_table`'s."""
    if not name.startswith("hub:"):
        with open_table(name, columns, encoding, sheet, header) as table:
            yield table
    elif match := HUB_INPUT.fullmatch(name):
        yield read_hub_dataset(match["repo"], match["subset"], match["split"])
    else:
        raise MinBertError(f"Write a Hub dataset as hub:ORG/NAME[/SUBSET]:SPLIT, not {name}.")
