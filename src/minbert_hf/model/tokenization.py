"""Texts and pairs -> token sequences: the ids of `tokenizer(first, second, truncation=True)`, in packed form."""

import re
from collections.abc import Sequence
from copy import deepcopy
from itertools import chain
from typing import Any, Literal

import numpy as np
import tokenizers
from tokenizers import Regex, pre_tokenizers
from tokenizers.models import Unigram
from transformers import PreTrainedTokenizerBase

from .sequences import Sequences
from .texts import Row
from .vocabulary import with_added_tokens_as_words
from .windows import Windows

Problem = Literal["empty", "unreadable"]  # why a row gets no answer

CHUNK_ROWS = 4096  # the tokenizer's own result objects are large
VISIBLE = re.compile(r"[^\s\u200b-\u200f\u2060\ufeff]")


class RowTokenizer:
    """Tokenises each text apart, and joins the pairs here.

    A repeated text is then tokenised once, and cutting two long texts is linear: the tokenizer's own truncation builds
    every combination of their overflowing parts.

    Args:
        tokenizer: The model's. It is copied, and never changed.
        max_tokens: The most that the model reads. The tokenizer's own limit applies too.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, max_tokens: int) -> None:
        if not tokenizer.split_special_tokens:  # one that training has saved is in its final form already
            tokenizer = with_added_tokens_as_words(tokenizer)
        self.backend = deepcopy(tokenizer.backend_tokenizer)
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = True  # a literal "[SEP]" is text
        if isinstance(self.backend.model, Unigram):
            self._split_special_pieces(tokenizer.all_special_tokens)
        self.max_tokens = min(max_tokens, tokenizer.model_max_length)
        self.cls_id = tokenizer.cls_token_id
        self.sep_id = tokenizer.sep_token_id
        self.unk_id = tokenizer.unk_token_id
        self.between_texts = [self.sep_id] * (tokenizer.num_special_tokens_to_add(pair=True) - 2)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.backend.encode_special_tokens = True  # a copy of the backend loses this setting

    def __call__(self, rows: Sequence[Row], max_tokens: int | None = None) -> tuple[Sequences, np.ndarray]:
        """The tokens of `rows`, and (rows,) whether each was cut: to fit the model, or a lower `max_tokens`."""
        room = (max_tokens or self.max_tokens) - 2
        parts = []
        is_cut = []
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk = rows[start : start + CHUNK_ROWS]
            texts = list(dict.fromkeys(text for row in chunk for text in row))
            encodings = self.backend.encode_batch_fast(texts, add_special_tokens=False)
            ids = {text: encoding.ids for text, encoding in zip(texts, encodings, strict=True)}
            joined = [self._join(room, *(ids[text] for text in row)) for row in chunk]
            parts.append(Sequences.from_lists([tokens for tokens, _ in joined]))
            is_cut += [was_cut for _, was_cut in joined]
        return Sequences.concatenate(parts), np.array(is_cut, bool)

    def windows(self, texts: Sequence[str]) -> Windows:
        """All tokens of `texts` with their offsets, in windows that fit the model."""
        parts = []
        offsets = [np.empty(0, np.int32)]
        for start in range(0, len(texts), CHUNK_ROWS):
            encodings = self.backend.encode_batch(texts[start : start + CHUNK_ROWS], add_special_tokens=False)
            parts.append(Sequences.from_lists([encoding.ids for encoding in encodings]))
            pairs = chain.from_iterable(encoding.offsets for encoding in encodings)
            offsets.append(np.fromiter(chain.from_iterable(pairs), np.int32))
        tokens = Sequences.concatenate(parts)
        return Windows.of(tokens, np.concatenate(offsets).reshape(-1, 2), self.max_tokens, self.cls_id, self.sep_id)

    def settings(self) -> str:
        """All that decides the tokens, as a key for a cache."""
        return f"{tokenizers.__version__} {self.max_tokens} {self.cls_id} {self.between_texts} {self.backend.to_str()}"

    def problems(self, rows: Sequence[Row], tokens: Sequences | None = None) -> list[Problem | None]:
        """For each of the `rows`, why a model can say nothing about it; or None. Pass their `tokens` if at hand."""
        if not rows:
            return []
        suspects = self._suspects(self(rows)[0] if tokens is None else tokens)
        problems: list[Problem | None] = []
        for row, is_suspect in zip(rows, suspects.tolist(), strict=True):
            if not all(map(VISIBLE.search, row)):
                problems.append("empty")
            elif is_suspect and not all(map(self._is_readable, row)):
                problems.append("unreadable")
            else:
                problems.append(None)
        return problems

    def unknown_share(self, texts: Sequence[str]) -> float:
        """How much of these `texts` the vocabulary lacks.

        It is the larger of the share of tokens and of characters: a whole Thai sentence is one unknown token.
        """
        encodings = self.backend.encode_batch(texts, add_special_tokens=False)
        is_unknown = np.array([token == self.unk_id for encoding in encodings for token in encoding.ids])
        if not is_unknown.any():
            return 0.0
        sizes = np.array([end - start for encoding in encodings for start, end in encoding.offsets])
        return float(max(is_unknown.mean(), sizes[is_unknown].sum() / sizes.sum()))

    def _split_special_pieces(self, special_tokens: list[str]) -> None:
        """XLM-RoBERTa has "</s>" among its ordinary pieces too. A break after its first character avoids that one."""
        starts = "|".join(f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in special_tokens)
        split = pre_tokenizers.Split(Regex(starts), behavior="merged_with_previous")
        self.backend.pre_tokenizer = pre_tokenizers.Sequence([self.backend.pre_tokenizer, split])

    def _join(self, room: int, first: list[int], second: list[int] | None = None) -> tuple[list[int], bool]:
        """One row's ids, with at most `room` between its first and last, and whether it was cut."""
        if second is None:
            return [self.cls_id, *first[:room], self.sep_id], len(first) > room
        room -= len(self.between_texts)
        # "Longest first": the shorter text keeps up to half of the room, and the longer one gets the rest.
        shorter = min(len(first), len(second), room // 2)
        first_room = shorter if len(first) <= len(second) else room - shorter
        ids = [self.cls_id, *first[:first_room], *self.between_texts, *second[: room - first_room], self.sep_id]
        return ids, len(first) + len(second) > room

    def _suspects(self, tokens: Sequences) -> np.ndarray:
        """(rows,) true where a text has no token or an unknown one. Only such rows need a closer look."""
        first_is_empty = tokens.ids[tokens.starts + 1] == self.sep_id
        last_is_empty = tokens.ids[tokens.starts + tokens.lengths - 2] == self.sep_id
        suspects = first_is_empty | last_is_empty
        if self.unk_id is not None:
            suspects |= tokens.count(self.unk_id) > 0
        return suspects

    def _is_readable(self, text: str) -> bool:
        """Punctuation alone can be read, but not if it only stands around unknown tokens."""
        ids = self.backend.encode(text, add_special_tokens=False).ids
        if self.unk_id not in ids:
            return bool(ids)
        known = self.backend.decode([token for token in ids if token != self.unk_id])
        return any(character.isalnum() for character in known)
