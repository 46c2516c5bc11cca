"""Keep dev and test rows out of training."""

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from minbert_hf.model.tokenization import Row


class _WithoutPunctuation(dict[int, int | None]):
    """A `str.translate` table that fills itself. The backtick is how the Penn Treebank writes opening quotes."""

    def __missing__(self, code: int) -> int | None:
        character = chr(code)
        ignored = character.isspace() or character == "`" or unicodedata.category(character).startswith("P")
        return self.setdefault(code, None if ignored else code)


WITHOUT_PUNCTUATION = _WithoutPunctuation()


def row_key(row: Row) -> Row:
    """The same for rows that differ only in case, spacing, punctuation or the order of a pair."""
    return tuple(sorted(unicodedata.normalize("NFKC", text).casefold().translate(WITHOUT_PUNCTUATION) for text in row))


class LeakGuard:
    def __init__(self, held_out: Iterable[Row]) -> None:
        self.keys = set(map(row_key, held_out))
        self.keys |= {(text,) for key in self.keys for text in key}  # a lone text also leaks as half of a pair

    def safe(self, rows: Sequence[Row]) -> np.ndarray:
        """The places of the rows that may be trained on."""
        return np.flatnonzero([row_key(row) not in self.keys for row in rows])
