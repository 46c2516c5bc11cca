"""A number for each row, by which it is recognised again in another spelling."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from minbert_hf.data.cache import cached
from minbert_hf.model.texts import Row

# Punctuation that changes what a text means. The look-ahead in front only makes the search faster.
MEANINGFUL = re.compile(
    r"""(?=[-#%*@:;=.,/()\s])(
        [#%*@]                                              # C#, 50%, f***
      | (?<=\d)\s*[-.,:/]\s*(?=\d) | (?<=\d)\s+(?=\d)       # 1.5, 1/2, 10:30, 1 5
      | (?<![\w.-])[-.](?=\d)                               # -5, .5
      | [:;=]['-]?(?:[()\[\]/\\]+|[dp])(?![\w/])            # :) ;-( :/ :D
    )""",
    re.VERBOSE,
)
MAY_BE_MEANINGFUL = re.compile(r"[\d#%*@:;=]")  # each of those holds or touches one of these
HAS_WORD = re.compile(r"[^\W_]")


class _WithoutPunctuation(dict[int, int | None]):
    """A `str.translate` table that fills itself. The backtick is how the Penn Treebank writes opening quotes."""

    def __missing__(self, code: int) -> int | None:
        character = chr(code)
        ignored = character.isspace() or character == "`" or unicodedata.category(character).startswith("P")
        return self.setdefault(code, None if ignored else code)


WITHOUT_PUNCTUATION = _WithoutPunctuation()


def folded(text: str) -> str:
    """A `text` in one spelling for upper and lower case, and for Unicode's variants of a character."""
    return unicodedata.normalize("NFKC", text).casefold()


def text_key(text: str) -> str:
    """The same for each `text` that differs only in case, in spacing, or in punctuation without a meaning."""
    text = folded(text)
    if not HAS_WORD.search(text):  # the punctuation is all that it says
        return "".join(text.split())
    if not MAY_BE_MEANINGFUL.search(text):  # most texts, for which this is faster
        return text.translate(WITHOUT_PUNCTUATION)
    parts = MEANINGFUL.split(text)  # every second part is meaningful
    parts[0::2] = [part.translate(WITHOUT_PUNCTUATION) for part in parts[0::2]]
    parts[1::2] = [part.strip() or " " for part in parts[1::2]]
    return "".join(parts)


def no_fingerprints() -> np.ndarray:
    """An empty array of their type."""
    return np.empty(0, np.uint64)


def digest(row: Row) -> int:
    """64 bits that stand for exactly the texts of a `row`."""
    return int.from_bytes(hashlib.blake2b(json.dumps(row).encode(), digest_size=8).digest())


def fingerprints(rows: Sequence[Row]) -> np.ndarray:
    """One for each of the `rows`, whatever the order of a pair. Run folders store them, so a change is a new format."""

    def compute() -> dict[str, np.ndarray]:
        keys = (tuple(sorted(map(text_key, row))) for row in rows)
        return {"all": np.fromiter(map(digest, keys), np.uint64)}

    return cached(compute, rows, fingerprints)["all"]
