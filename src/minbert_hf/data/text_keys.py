"""The hashes of rows. This file is sent to worker processes, so it imports only the standard library."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from json.encoder import encode_basestring_ascii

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
IGNORED_IN_ASCII = bytes(code for code in range(128) if WITHOUT_PUNCTUATION[code] is None)


def without_punctuation(text: str) -> str:
    """A `text` without its punctuation and its spaces."""
    if text.isascii():  # several times faster
        return text.encode().translate(None, IGNORED_IN_ASCII).decode()
    return text.translate(WITHOUT_PUNCTUATION)


def folded(text: str) -> str:
    """A `text` in one spelling for upper and lower case, and for Unicode's variants of a character."""
    return unicodedata.normalize("NFKC", text).casefold()


def text_key(text: str) -> str:
    """The same for each `text` that differs only in case, in spacing, or in punctuation without a meaning."""
    text = folded(text)
    if not HAS_WORD.search(text):  # the punctuation is all that it says
        return "".join(text.split())
    if not MAY_BE_MEANINGFUL.search(text):  # most texts, for which this is faster
        return without_punctuation(text)
    parts = MEANINGFUL.split(text)  # every second part is meaningful
    parts[0::2] = map(without_punctuation, parts[0::2])
    parts[1::2] = [part.strip() or " " for part in parts[1::2]]
    return "".join(parts)


def exact_hashes(rows: Iterable[Sequence[str]]) -> bytes:
    """For each of the `rows`, eight bytes that stand for exactly its texts."""
    lists = (f"[{', '.join(map(encode_basestring_ascii, row))}]" for row in rows)  # as by `json.dumps`, but faster
    return b"".join([hashlib.blake2b(one.encode(), digest_size=8).digest() for one in lists])


def key_hashes(rows: Iterable[Sequence[str]]) -> bytes:
    """Likewise for the `text_key` of each text in the `rows`, whatever their order."""
    return exact_hashes(sorted(map(text_key, row)) for row in rows)
