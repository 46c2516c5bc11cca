"""A file's text, which may be compressed, read within limits."""

import codecs
import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO

from minbert_hf.model.errors import MinBertError

# Room for a pair of the longest texts, with every character escaped as JSON does.
MAX_LINE_CHARACTERS = 16_000_000
MAX_DOCUMENT_CHARACTERS = 200_000_000


@dataclass(frozen=True)
class TextFile:
    """A file of text in some `encoding`. Each method reads it from the start."""

    name: str  # for messages
    path: Path
    encoding: str

    def start(self) -> str:
        """The first few characters, without leading spaces."""
        with self._open() as file:
            return file.read(200).lstrip()

    def lines(self) -> Iterator[str]:
        """Each line with its ending."""
        with self._open() as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), start=1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise MinBertError(
                        f"{self.name}, line {number}: the line is over the limit of {MAX_LINE_CHARACTERS:,} characters."
                    )
                yield line

    def whole(self) -> str:
        """All of a JSON document, which cannot be parsed line by line."""
        parts = []
        length = 0
        with self._open() as file:
            for part in iter(partial(file.read, 2**20), ""):
                length += len(part)
                if length > MAX_DOCUMENT_CHARACTERS:
                    raise MinBertError(
                        f"{self.name} is over the limit of {MAX_DOCUMENT_CHARACTERS:,} characters for one JSON "
                        "document. Save it as JSON Lines, with one row on each line."
                    )
                parts.append(part)
        return "".join(parts)

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        opener: Callable[..., TextIO] = gzip.open if self.path.suffix.lower() == ".gz" else open
        try:
            is_utf8 = codecs.lookup(self.encoding).name == "utf-8"
            file = opener(self.path, "rt", encoding="utf-8-sig" if is_utf8 else self.encoding, newline="")
        except LookupError:
            raise MinBertError(f"{self.encoding!r} is not a known text encoding.") from None
        try:
            with file:
                yield file
        except UnicodeError:
            raise MinBertError(
                f"{self.name} is not {self.encoding} text. Name its own with `encoding`, such as cp1252 or utf-16."
            ) from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise MinBertError(f"{self.name} is not a whole gzip file: {error}.") from None
