"""The cells of a multi-label task: lists, texts such as `a;b`, or a 0 or 1 for each label."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from minbert_hf.data.examples import RawExamples
from minbert_hf.data.labels import class_key, class_parser, distinct_names, parse_label
from minbert_hf.model.errors import MinBertError
from minbert_hf.tables.cells import as_list
from minbert_hf.tables.table import is_blank

# The first that a column holds is its delimiter, so a name may hold a comma where semicolons divide the names.
DELIMITERS = ";|\n,"


def find_labels(sources: Sequence[RawExamples]) -> list[str]:
    """All labels in the cells of some `sources`."""
    found = []
    for raw in sources:
        found += _labels_in(raw)
    names = distinct_names(found, sources[0].table)
    if not names:
        raise MinBertError(f"No row of {sources[0].table} has a label.")
    order = {name: index for index, name in enumerate(sources[0].class_names or ())}
    return sorted(names, key=lambda name: order.get(name, len(order)))


def parse_label_sets(raw: RawExamples, labels: Sequence[str], numbered: bool) -> np.ndarray:
    """(rows, labels) true where a row of `raw` has one of the `labels`. If they are `numbered`, an index will do."""
    known = {class_key(label) for label in labels}
    cells = raw.named_cells() if any(class_key(name) in known for name in raw.class_names or ()) else raw.cells
    if not raw.class_names and _vector_size(cells) == len(labels):
        return np.array([as_list(cell) for cell in cells], bool)[raw.cell_numbers]

    parse = class_parser(labels, numbered)
    number_of = cache(lambda item: int(parse_label(parse, item)))

    def numbers(cell: Any) -> list[int]:
        if isinstance(cell, str) and class_key(cell) in known:
            return [number_of(cell)]
        readings = [_items(cell, delimiter) for delimiter in _delimiters_in([cell])]
        valid = [items for items in readings if all(class_key(item) in known for item in items)]
        return [number_of(item) for item in (valid or readings)[0]]

    sets = np.zeros((len(cells), len(labels)), bool)
    for index, own in enumerate(raw.map_cells(numbers, cells)):
        sets[index, own] = True
    return sets[raw.cell_numbers]


def joined_example(names: Sequence[str]) -> str | None:
    """One of these distinct `names`, if they look like joined tags and not like classes.

    Tags recur alone, and in other positions. The parts of names such as "Billing, refunds" do not.
    """
    for delimiter in DELIMITERS:
        joined = [name for name in names if delimiter in name]
        positions: dict[str, set[int]] = {}
        for name in joined:
            for position, part in enumerate(name.split(delimiter)):
                positions.setdefault(class_key(part), set()).add(position)
        alone = {class_key(name) for name in names}
        recurring = sum(part in alone or len(places) > 1 for part, places in positions.items())
        if 2 * recurring > len(positions):
            return joined[0]
    return None


def _labels_in(raw: RawExamples) -> list[Any]:
    cells = raw.named_cells()
    if size := _vector_size(cells):
        raise MinBertError(f"{raw.table} has a 0 or 1 for each of {size} labels. Name them in order, under `labels`.")
    delimiter = _delimiters_in(cells)[0]
    by_cell = raw.map_cells(lambda cell: _items(cell, delimiter), cells)
    items = list(dict.fromkeys(item for own in by_cell for item in own))
    if any(as_list(cell) is None for cell in cells) and (example := joined_example(list(map(str, items)))):
        raise MinBertError(
            f"{raw.table} divides its labels by {delimiter!r}, but also has {example!r:.60}. "
            "Use one delimiter, or list the labels under `labels`."
        )
    return items


def _delimiters_in(cells: Iterable[Any]) -> list[str]:
    texts = [cell.strip() for cell in cells if isinstance(cell, str) and as_list(cell) is None]
    return [delimiter for delimiter in DELIMITERS if any(delimiter in text for text in texts)] or [DELIMITERS[0]]


def _items(cell: Any, delimiter: str) -> list[Any]:
    items = as_list(cell)
    if items is None and isinstance(cell, str):
        text = cell.strip()
        is_bracketed = text.startswith("[") and text.endswith("]") and text.count("[") == 1  # as in [a, b]
        items = (text[1:-1] if is_bracketed else text).split(delimiter)
    if items is None:
        items = [cell]
    if any(isinstance(item, list | tuple | dict | set) for item in items):
        raise ValueError(f"expected a list of labels, but found {cell!r:.60}.")
    return [item for item in items if not is_blank(item)]


def _vector_size(cells: Sequence[Any]) -> int | None:
    """The length of the cells, if each is a list of equally many zeros and ones."""
    sizes = set()
    for cell in cells:
        items = as_list(cell) or []
        if len(items) < 2 or not all(item in (0, 1) for item in items):
            return None
        sizes.add(len(items))
    return sizes.pop() if len(sizes) == 1 else None
