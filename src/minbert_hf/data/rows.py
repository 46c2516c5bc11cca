"""The texts of many rows in a few arrays. As Python strings and tuples, they would take far more memory."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, chain
from typing import Any, Self, overload

import numpy as np

from minbert_hf.model.texts import Row
from minbert_hf.storage.mapped import Arrays, mapped, spooled

CHUNK_ROWS = 8192  # that are Python objects at one time


def in_chunks[T](items: Iterable[T]) -> Iterator[Sequence[T]]:
    """The `items`, some thousands at a time. There is always a first chunk, whose results give the arrays' types."""
    chunks = batched(items, CHUNK_ROWS, strict=False)
    return chain([next(chunks, ())], chunks)


def encode_rows(rows: Sequence[Row], width: int) -> Arrays:
    """The arguments of `Rows.stored`, for some `rows` that each have `width` texts."""
    texts = [text.encode(errors="surrogatepass") for row in rows for text in row]
    sizes = np.fromiter(map(len, texts), np.int64).reshape(-1, width)
    return {"utf8": np.frombuffer(b"".join(texts), np.uint8), "sizes": sizes}


@dataclass(frozen=True, eq=False)
class Rows(Sequence[Row]):
    """Some rows of a table. An array of indices picks some without copying a text, and a slice gives a list."""

    utf8: np.ndarray  # (bytes,) all texts of the table, end to end
    borders: np.ndarray  # (texts + 1,) where each begins
    width: int  # the texts in a row
    positions: np.ndarray  # (rows,) which of the table's rows these are

    @classmethod
    def stored(cls, utf8: np.ndarray, sizes: np.ndarray) -> Self:
        """All rows in `utf8`, whose texts have these (rows, width) `sizes` in bytes."""
        borders = np.zeros(sizes.size + 1, np.int64)
        sizes.cumsum(out=borders[1:])
        return cls(utf8, mapped(borders), sizes.shape[1], mapped(np.arange(len(sizes))))

    @classmethod
    def of(cls, rows: Iterable[Row], width: int) -> Self:
        """A copy of `rows` that each have `width` texts."""
        return cls.stored(**spooled(encode_rows(chunk, width) for chunk in in_chunks(rows)))

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Row]:
        return chain.from_iterable(self[start : start + CHUNK_ROWS] for start in range(0, len(self), CHUNK_ROWS))

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    @overload
    def __getitem__(self, index: np.ndarray) -> Self: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, np.ndarray):
            return self.at(self.positions[index])
        if not isinstance(index, slice):
            return self._decoded(self.positions[[index]])[0]
        return self._decoded(self.positions[index])

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        """A copy holds only these rows, and not their whole table."""
        own = self.of(self, self.width)
        return type(self), (own.utf8, own.borders, own.width, own.positions)

    def at(self, positions: np.ndarray) -> Self:
        """The rows at these `positions` in the same table."""
        return replace(self, positions=mapped(positions))

    def texts(self) -> Self:
        """Each text as a row of its own."""
        return replace(self, width=1).at(self._text_numbers(self.positions))

    def sizes(self) -> np.ndarray:
        """(rows,) their bytes."""
        return self.borders[self.width :: self.width][self.positions] - self.borders[:: self.width][self.positions]

    @cached_property
    def digest(self) -> str:
        """A hash of the texts in their order. Run folders store it, so a change to it is a new format."""
        sizes = hashlib.sha256(bytes([self.width]))
        content = hashlib.sha256()
        utf8 = self.utf8.data
        for start in range(0, len(self), CHUNK_ROWS):
            starts, ends = self._spans(self.positions[start : start + CHUNK_ROWS])
            sizes.update((ends - starts).astype("<i8").data)
            follows = starts[1:] == ends[:-1]  # most texts do, and are then hashed together
            runs = zip(starts[np.r_[True, ~follows]].tolist(), ends[np.r_[~follows, True]].tolist(), strict=True)
            for first, last in runs:
                content.update(utf8[first:last])
        return hashlib.sha256(sizes.digest() + content.digest()).hexdigest()

    def _text_numbers(self, positions: np.ndarray) -> np.ndarray:
        return (positions[:, None] * self.width + np.arange(self.width)).ravel()

    def _spans(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        numbers = self._text_numbers(positions)
        return self.borders[numbers], self.borders[numbers + 1]

    def _decoded(self, positions: np.ndarray) -> list[Row]:
        starts, ends = self._spans(positions)
        utf8 = self.utf8.data
        spans = zip(starts.tolist(), ends.tolist(), strict=True)
        texts = [str(utf8[start:end], "utf-8", "surrogatepass") for start, end in spans]
        return list(batched(texts, self.width, strict=True))
