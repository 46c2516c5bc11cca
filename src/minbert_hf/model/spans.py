"""Between character spans and a tag for each token.

Tags follow the IOB2 scheme. Tag 0 is `O`, and the entity type with number n has `B-` at 2n + 1 and `I-` at 2n + 2:

    text     Fly to New Yorkshire
    tokens   fly  to  new  york  ##shire
    tags     O    O   B    I     I            <->   Span(start=7, end=20, type=0)
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

OUTSIDE = 0
JOINER = "\u200d"  # as between the parts of an emoji
SKIN_TONES = "\U0001f3fb\U0001f3fc\U0001f3fd\U0001f3fe\U0001f3ff"
# Scripts that put no space between words: Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese.
UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]")


class Span(NamedTuple):
    """An entity: `text[start:end]`, and the number of its type."""

    start: int
    end: int
    type: int


@dataclass(frozen=True, eq=False)
class TokenLogits:
    """What a span task's head says of one text, however long."""

    text: str
    offsets: np.ndarray  # (tokens, 2) where each token starts and ends in the text
    values: np.ndarray  # (tokens, tags)


def tag_names(types: Sequence[str]) -> list[str]:
    """The tags for these entity `types`, in the order of a head's outputs."""
    return ["O", *(f"{prefix}-{name}" for name in types for prefix in "BI")]


def tags_of(spans: Sequence[Span], offsets: np.ndarray) -> np.ndarray:
    """(tokens,) the tags that express `spans`, for tokens with these `offsets`. A part of a token counts as all."""
    tags = np.full(len(offsets), OUTSIDE)
    for span in spans:
        first = np.searchsorted(offsets[:, 1], span.start, side="right")
        after_last = np.searchsorted(offsets[:, 0], span.end)
        if first < after_last:
            tags[first] = 2 * span.type + 1
            tags[first + 1 : after_last] = 2 * span.type + 2
    return tags


def decode(logits: TokenLogits, whole_words: bool) -> list[tuple[Span, float]]:
    """The spans in one text's `logits`, each with the mean probability of its tags.

    An `I-` tag that continues nothing starts a span, as it does in seqeval and in the stock pipeline. With
    `whole_words`, a word takes the tag of its first token.
    """
    tags = logits.values.argmax(1)
    if not tags.any():
        return []
    probabilities = 1 / np.exp(logits.values - logits.values.max(1, keepdims=True)).sum(1)  # of those tags

    found: list[tuple[Span, list[float]]] = []
    open_type = None
    for token, start, end in _units(logits.text, logits.offsets, whole_words):
        if tags[token] == OUTSIDE:
            open_type = None
            continue
        entity_type, is_inside = divmod(int(tags[token]) - 1, 2)
        scores = [float(probabilities[token])]
        if is_inside and entity_type == open_type:
            opened, earlier_scores = found.pop()
            start = opened.start
            scores += earlier_scores
        found.append((Span(start, end, entity_type), scores))
        open_type = entity_type
    return [(span, sum(scores) / len(scores)) for span, scores in found]


def without_spaces(text: str, start: int, end: int) -> tuple[int, int]:
    """`start` and `end`, moved inward past any white space in `text`. They are equal if there is nothing else."""
    piece = text[start:end].lstrip()
    start = end - len(piece)
    return start, start + len(piece.rstrip())


def is_within_word(text: str, position: int) -> bool:
    """Whether a border at this `position` of `text` would cut a word in two."""
    return 0 < position < len(text) and _is_letter(text[position - 1]) and _is_letter(text[position])


def _units(text: str, offsets: np.ndarray, whole_words: bool) -> Iterator[list[int]]:
    """The pieces of `text` that get one tag, each as [its first token, start, end].

    Tokens are joined where they share a character, as the bytes of an emoji do, and where they form one word.
    """
    unit = None
    for token, (start, end) in enumerate(offsets.tolist()):
        start, end = without_spaces(text, start, end)
        if start == end:
            continue
        while end < len(text) and _clings(text[end]):  # a tokenizer may have dropped it
            end += 1
        if unit and (start < unit[2] or (start == unit[2] and _is_joined(text, start, whole_words))):
            unit[2] = max(unit[2], end)
            continue
        if unit:
            yield unit
        unit = [token, start, end]
    if unit:
        yield unit


def _is_joined(text: str, position: int, whole_words: bool) -> bool:
    return text[position - 1] == JOINER or (whole_words and is_within_word(text, position))


def _clings(character: str) -> bool:
    """Whether it is drawn as a part of the character before it, as a combining accent is."""
    return not character.isascii() and (character in JOINER + SKIN_TONES or unicodedata.category(character)[0] == "M")


def _is_letter(character: str) -> bool:
    if character.isascii():
        return character.isalnum()
    return unicodedata.category(character)[0] in "LMN" and not UNSPACED.match(character)
