"""The cells of a span task: character spans, or a tag for each word. Both become spans of the row's text."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from minbert_hf.data.examples import RawExamples
from minbert_hf.data.labels import TYPE_KEYS, class_name
from minbert_hf.model.spans import without_spaces
from minbert_hf.tables.cells import as_list
from minbert_hf.tables.table import is_blank

# IOB1, IOB2 and BIOES, and BILOU, whose L and U are E and S. A bare letter has the type `UNNAMED`.
PREFIXED = re.compile(r"([BIESLU])(?:[-_](.+))?", re.IGNORECASE | re.DOTALL)
UNNAMED = "entity"
OFFSET_KEYS = (("start", "end"), ("start_offset", "end_offset"), ("begin", "end"))


class Entity(NamedTuple):
    """A span whose type is still a name."""

    start: int
    end: int
    label: str


def read_entities(raw: RawExamples) -> list[list[Entity]]:
    """For each row of `raw`, its checked entities in order. They point into the row's text, which is stripped."""
    by_cell = raw.map_cells(cell_items, raw.named_cells())
    has_prefixes = _have_prefixes({item for own in by_cell for item in own if isinstance(item, str)})

    def read(index: int) -> list[Entity]:
        text, words = raw.original(index)
        items = by_cell[raw.cell_numbers[index]]
        if any(isinstance(item, dict | list | tuple) for item in items):
            entities = [_from_object(item, text) for item in items]
        elif items:
            entities = _from_tags(items, _word_offsets(text, words), has_prefixes)
        else:
            entities = []
        return _in_stripped_text(entities, text)

    return raw.map_rows(read)


def cell_items(cell: Any) -> list[Any]:
    """The span objects or the tags in a `cell`."""
    if isinstance(cell, dict):
        if not all(isinstance(value, list) for value in cell.values()):
            return [cell]
        # A list for each key, as `datasets` stores a sequence of objects.
        if len({len(values) for values in cell.values()}) > 1:
            raise ValueError(f"the lists in {cell!r:.80} differ in length.")
        return [dict(zip(cell, values, strict=True)) for values in zip(*cell.values(), strict=True)]
    if (items := as_list(cell)) is not None:
        return items
    text = "" if cell is None else str(cell).strip()
    if text.startswith(("[", "{")):
        raise ValueError(f"expected a list of spans or of tags, but cannot read {cell!r:.80}.")
    return re.split(r"\s*[,;]\s*|\s+", text) if text else []


def are_bio_tags(tags: set[str]) -> bool:
    """Whether these distinct `tags` can only be those of a scheme such as IOB2."""
    inside = tags - {"O"}
    matching = sum(bool(PREFIXED.fullmatch(tag)) for tag in inside)
    return _have_prefixes(tags) and 2 * matching > len(inside)  # a stray one is reported later, with its line


def _have_prefixes(tags: set[str]) -> bool:
    inside = {tag.strip().upper() for tag in tags} - {"O"}
    if any(tag.startswith(("B-", "I-", "B_", "I_")) for tag in inside):
        return True
    are_letters = all(len(tag) == 1 for tag in inside)
    return all(map(PREFIXED.fullmatch, inside)) and (not are_letters or inside in ({"B"}, {"B", "I"}, set("BIES")))


def _from_object(item: Any, text: str) -> Entity:
    values = dict(zip(("start", "end", "label"), item, strict=False)) if isinstance(item, list | tuple) else item
    if not isinstance(values, dict):
        values = {}
    offset_keys = next((keys for keys in OFFSET_KEYS if keys[0] in values), OFFSET_KEYS[0])
    start, end = (values.get(key, "") for key in offset_keys)
    label = next((values[key] for key in TYPE_KEYS if not is_blank(values.get(key))), None)
    if isinstance(label, list) and len(label) == 1:  # as Label Studio exports it
        label = label[0]
    if not (_is_whole(start) and _is_whole(end) and isinstance(label, str | int)):
        raise ValueError(f'expected a span such as {{"start": 0, "end": 5, "label": "city"}}, not {item!r:.80}.')

    start, end = int(class_name(start)), int(class_name(end))
    if not 0 <= start < end <= len(text):
        raise ValueError(f"the span {start} to {end} is empty or outside the text, which has {len(text)} characters.")
    stated = values.get("text")
    if isinstance(stated, str) and stated.strip() != text[start:end].strip():
        raise ValueError(
            f"the span {start} to {end} is {text[start:end]!r:.60}, but its `text` is {stated!r:.60}. "
            "Offsets count characters from 0, as in Python."
        )
    return Entity(start, end, class_name(label))


def _is_whole(value: Any) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{1,9}", class_name(value)))


def _word_offsets(text: str, words: Sequence[str] | None) -> list[tuple[int, int]]:
    """Where each of the `words` lies in `text`. Without them, its spaces divide it."""
    if words is None:
        return [word.span() for word in re.finditer(r"\S+", text)]
    offsets = []
    position = 0
    for word in map(str.strip, words):
        start = text.find(word, position)
        if start < 0 or text[position:start].strip():
            raise ValueError(
                f"the word {word!r:.60} does not come next in the text. "
                "To read the words alone, name their column with `columns.text`."
            )
        position = start + len(word)
        offsets.append((start, position))
    return offsets


def _from_tags(tags: Sequence[Any], words: Sequence[tuple[int, int]], has_prefixes: bool) -> list[Entity]:
    """A tag that continues nothing starts an entity, as in seqeval. That also reads IOB1."""
    if not all(isinstance(tag, str) and tag.strip() for tag in tags):
        raise ValueError(f"the tags {tags!r:.60} are not all names. Name tag numbers with the source's `class_names`.")
    if len(tags) != len(words):
        raise ValueError(f"there are {len(tags)} tags for {len(words)} words.")
    entities: list[Entity] = []
    open_label = None
    for tag, (start, end) in zip(map(str.strip, tags), words, strict=True):
        prefix, label = _split_tag(tag, has_prefixes)
        if prefix in "IEL" and label == open_label:
            start = entities.pop().start
        if prefix != "O":
            entities.append(Entity(start, end, label))
        open_label = label if prefix in "BI" else None
    return entities


def _split_tag(tag: str, has_prefixes: bool) -> tuple[str, str]:
    if tag in ("O", "o"):
        return "O", ""
    if not has_prefixes:
        return "S", class_name(tag)
    if found := PREFIXED.fullmatch(tag):
        return found[1].upper(), class_name(found[2] or UNNAMED)
    raise ValueError(f"the tag {tag!r:.60} is not O, and has no prefix such as B- or I-, which the others have.")


def _in_stripped_text(entities: Sequence[Entity], text: str) -> list[Entity]:
    indent = len(text) - len(text.lstrip())
    ordered = sorted({Entity(*without_spaces(text, start, end), label) for start, end, label in entities})
    for entity in ordered:
        if entity.start == entity.end:
            raise ValueError(f"a span of the type {entity.label!r} holds only spaces.")
    for first, second in pairwise(ordered):
        if second.start < first.end:
            raise ValueError(
                f"the spans {first.start} to {first.end} and {second.start} to {second.end} overlap. "
                "Give entities that may lie within others a task of their own."
            )
    return [Entity(start - indent, end - indent, label) for start, end, label in ordered]
