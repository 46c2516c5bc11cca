"""Texts and pairs -> token sequences: the ids of `tokenizer(first, second, truncation=True)`, in packed form."""

import re
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Literal

import numpy as np
import tokenizers
from tokenizers import Regex, pre_tokenizers
from tokenizers.models import Unigram
from transformers import PreTrainedTokenizerBase

from .errors import MinBertError
from .sequences import Sequences
from .vocabulary import with_added_tokens_as_words

Row = tuple[str, ...]  # one text, or two
Problem = Literal["empty", "unreadable"]  # why a row gets no answer

MAX_CHARACTERS = 1_000_000
CHUNK_ROWS = 4096  # the tokenizer's own result objects are large
VISIBLE = re.compile(r"[^\s\u200b-\u200f\u2060\ufeff]")


def as_rows(inputs: Any, pair: bool, taker: str) -> list[Row]:
    """Check a caller's list of texts, of `(first, second)` or of `{"text": ..., "text_pair": ...}`."""
    expected = "(first, second) pairs of texts" if pair else "texts"
    if isinstance(inputs, str | bytes | dict) or not hasattr(inputs, "__iter__") or hasattr(inputs, "columns"):
        raise MinBertError(f"{taker} takes a list of {expected}, not one {type(inputs).__name__}.")
    rows = []
    for index, item in enumerate(inputs):
        if isinstance(item, dict):
            row = tuple(item.get(key) for key in ("text", "text_pair") if key == "text" or key in item)
        else:
            row = tuple(item) if isinstance(item, list | tuple) or getattr(item, "ndim", 0) == 1 else (item,)
        if len(row) != 1 + pair or not all(isinstance(text, str) for text in row):
            raise MinBertError(f"{taker} takes {expected}, but input {index} is {item!r:.80}.")
        rows.append(checked_texts(row, f"Input {index}"))
    return rows


def checked_texts(row: tuple[Any, ...], place: str) -> Row:
    for text in row:
        if len(text) > MAX_CHARACTERS:
            raise MinBertError(f"{place} has a text of {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise MinBertError(f"{place} has a text with half of a Unicode surrogate pair.") from None
    return row


class RowTokenizer:
    """Tokenises each text apart and joins the pairs here.

    A repeated text is then tokenised once, and cutting two long texts is linear: the tokenizer's own truncation builds
    every combination of their overflowing parts.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, max_tokens: int) -> None:
        if not tokenizer.split_special_tokens:  # with it, the tokenizer itself says which tokens are text
            tokenizer = with_added_tokens_as_words(tokenizer)
        self.backend = deepcopy(tokenizer.backend_tokenizer)
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = True  # a literal "[SEP]" is text
        if isinstance(self.backend.model, Unigram):  # XLM-RoBERTa's also has "</s>" among its ordinary pieces
            starts = "|".join(f"{re.escape(text[0])}(?={re.escape(text[1:])})" for text in tokenizer.all_special_tokens)
            split = pre_tokenizers.Split(Regex(starts), behavior="merged_with_previous")
            self.backend.pre_tokenizer = pre_tokenizers.Sequence([self.backend.pre_tokenizer, split])
        self.max_tokens = min(max_tokens, tokenizer.model_max_length)
        self.first, self.separator = tokenizer.cls_token_id, tokenizer.sep_token_id
        self.unknown = tokenizer.unk_token_id
        self.between = [self.separator] * (tokenizer.num_special_tokens_to_add(pair=True) - 2)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.backend.encode_special_tokens = True  # a copy of the backend loses this setting

    def settings(self) -> str:
        """All that decides the tokens."""
        return f"{tokenizers.__version__} {self.max_tokens} {self.first} {self.between} {self.backend.to_str()}"

    def __call__(self, rows: Sequence[Row]) -> tuple[Sequences, int]:
        """The rows' tokens, and how many rows were cut to fit."""
        parts, truncated = [], 0
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk = rows[start : start + CHUNK_ROWS]
            texts = list(dict.fromkeys(text for row in chunk for text in row))
            encodings = self.backend.encode_batch_fast(texts, add_special_tokens=False)
            ids = {text: encoding.ids for text, encoding in zip(texts, encodings, strict=True)}
            joined = [self._join(*(ids[text] for text in row)) for row in chunk]
            parts.append(Sequences.from_lists([tokens for tokens, _ in joined]))
            truncated += sum(was_cut for _, was_cut in joined)
        return Sequences.concatenate(parts), truncated

    def problems(self, rows: Sequence[Row], tokens: Sequences) -> list[Problem | None]:
        """For each row, why the model can say nothing about it; or None. `tokens` are those of the rows."""
        if not rows:
            return []
        after_first, before_last = tokens.ids[tokens.starts + 1], tokens.ids[tokens.starts + tokens.lengths - 2]
        suspects = (after_first == self.separator) | (before_last == self.separator)
        if self.unknown is not None:
            suspects |= tokens.count(self.unknown) > 0
        problems: list[Problem | None] = []
        for row, is_suspect in zip(rows, suspects.tolist(), strict=True):
            if not all(map(VISIBLE.search, row)):
                problems.append("empty")
            elif is_suspect and not all(map(self._is_readable, row)):
                problems.append("unreadable")
            else:
                problems.append(None)
        return problems

    def _is_readable(self, text: str) -> bool:
        """Punctuation alone can be read, but not if it only stands around unknown tokens."""
        ids = self.backend.encode(text, add_special_tokens=False).ids
        if self.unknown not in ids:
            return bool(ids)
        known = self.backend.decode([token for token in ids if token != self.unknown])
        return any(character.isalnum() for character in known)

    def unknown_share(self, texts: Sequence[str]) -> float:
        """How much of these texts the vocabulary lacks.

        It is the larger of the share of tokens and of characters: a whole Thai sentence is one unknown token.
        """
        encodings = self.backend.encode_batch(texts, add_special_tokens=False)
        is_unknown = np.array([token == self.unknown for encoding in encodings for token in encoding.ids])
        sizes = np.array([end - start for encoding in encodings for start, end in encoding.offsets])
        if not is_unknown.any():
            return 0.0
        return float(max(is_unknown.mean(), sizes[is_unknown].sum() / sizes.sum()))

    def _join(self, first: list[int], second: list[int] | None = None) -> tuple[list[int], bool]:
        room = self.max_tokens - 2
        if second is None:
            return [self.first, *first[:room], self.separator], len(first) > room
        room -= len(self.between)
        # "Longest first": the shorter text keeps up to half of the room, and the longer one gets the rest.
        shorter = min(len(first), len(second), room // 2)
        keep_first = shorter if len(first) <= len(second) else room - shorter
        tokens = [self.first, *first[:keep_first], *self.between, *second[: room - keep_first], self.separator]
        return tokens, len(first) + len(second) > room
