"""A number for each row, by which it is recognised again in another spelling."""

import hashlib
import json
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from minbert_hf.data.atomic import staged_file
from minbert_hf.data.cache import cached
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.tokenization import Row

SEEN_FILE = "seen-rows.npy"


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


def digest(row: Row) -> int:
    """64 bits that stand for exactly these texts."""
    return int.from_bytes(hashlib.blake2b(json.dumps(row).encode(), digest_size=8).digest())


def fingerprints(rows: Sequence[Row]) -> np.ndarray:
    """(rows,) Run folders store these, so a row's fingerprint must never change."""
    return cached(lambda: {"all": np.fromiter(map(digest, map(row_key, rows)), np.uint64)}, rows, fingerprints)["all"]


def read_seen(model: str | Path) -> np.ndarray | None:
    """The fingerprints of a model's training rows. Only a run's own folder has them."""
    path = Path(model, SEEN_FILE)
    try:
        return np.load(path) if path.is_file() else None
    except (ValueError, EOFError):
        raise MinBertError(f"{path} is damaged. Delete it to go on without knowing the training rows.") from None


def write_seen(folder: Path, seen: np.ndarray) -> None:
    with staged_file(folder / SEEN_FILE) as path:
        np.save(path, seen)
