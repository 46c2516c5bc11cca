"""The usual names of a table's columns, written as `plain_name` gives them."""

import re

TEXT_NAMES = ("text", "sentence", "review", "question", "comment", "message", "body", "content", "tweet")
PAIR_NAMES = (
    ("text", "textpair"),
    *((f"{stem}1", f"{stem}2") for stem in ("text", "sentence", "question", "title", "q")),
    *((f"{stem}a", f"{stem}b") for stem in ("text", "sentence", "question")),
    ("1string", "2string"),
    ("premise", "hypothesis"),
)
ALL_TEXT_NAMES = (*TEXT_NAMES, *(name for pair in PAIR_NAMES for name in pair))
WORD_NAMES = ("tokens", "words")  # the text, if no column has a text's name

LABEL_NAMES = (
    *("label", "labels", "class", "category", "target", "sentiment"),
    *("isduplicate", "quality", "similarity", "score", "relatednessscore"),
)
TAG_NAMES = ("tags", "nertags", "entities", "spans")  # the label, if no column has a label's name

ID_NAMES = ("id", "pairid", "idx", "testid")


def plain_name(name: object) -> str:
    """A column's `name` without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", str(name)).casefold() or str(name).strip()
