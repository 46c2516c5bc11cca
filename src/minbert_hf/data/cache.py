"""Arrays that took long to compute, kept in the Hugging Face cache. A run works the same without them."""

import hashlib
import inspect
import json
import logging
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from tokenize import TokenError
from typing import Any

import numpy as np
from huggingface_hub import cached_assets_path

from minbert_hf.storage.mapped import Arrays

logger = logging.getLogger(__name__)

FEWEST_ROWS = 5000  # fewer take under a quarter of a second
UNFINISHED = "unfinished-"


def checksum(arrays: Mapping[str, np.ndarray]) -> str:
    """A CRC-32 of `arrays`. Damage to their data in a file is not noticed when it loads, so we store this."""
    value = 0
    for name in sorted(arrays):
        value = zlib.crc32(np.ascontiguousarray(arrays[name]).data, zlib.crc32(name.encode(), value))
    return f"{value:08x}"


@dataclass(frozen=True)
class CacheEntry:
    """A folder of parts, to which more can be added. A part is a folder of NumPy files, named by their checksum."""

    kind: str  # the cache's subfolder
    key: str  # all that the arrays depend on

    @classmethod
    def of(cls, code: Iterable[Any], *inputs: object) -> CacheEntry:
        """For arrays that depend on nothing but these `inputs`, and the files in which each of `code` is defined."""
        sources = [hashlib.sha256(Path(inspect.getfile(one)).read_bytes()).hexdigest() for one in code]
        return cls("prepared", json.dumps([sources, inputs]))

    def parts(self) -> Iterator[Arrays]:
        """Each part that is whole, memory-mapped. A damaged one is deleted."""
        folders = []
        with suppress(OSError, ValueError):
            folders = sorted(self._path().iterdir())
        for folder in folders:
            if folder.name.startswith(UNFINISHED):
                continue
            if arrays := _whole_part(folder):
                yield arrays
            else:
                shutil.rmtree(folder, ignore_errors=True)

    def add(self, arrays: Arrays) -> None:
        """Store `arrays` as a further part, unless the cache cannot be written to."""
        try:
            path = self._path()
            path.mkdir(0o700, exist_ok=True)  # it holds texts, or token ids that can be read back as text
            with TemporaryDirectory(prefix=UNFINISHED, dir=path) as unfinished:
                for name, array in arrays.items():
                    np.save(Path(unfinished, name), array)
                Path(unfinished).rename(path / checksum(arrays))
        except (OSError, ValueError) as error:
            logger.info(f"This run goes on without the cache: {error}")

    def get(self, compute: Callable[[], Arrays], by_row: str) -> Arrays:
        """The one part. If it is absent, `compute` makes it, and it is kept if its array `by_row` has many rows."""
        arrays = next(self.parts(), None)
        if arrays is None:
            arrays = compute()
            if len(arrays[by_row]) >= FEWEST_ROWS:
                self.add(arrays)
        return arrays

    def _path(self) -> Path:
        return cached_assets_path("minbert_hf", self.kind) / hashlib.sha256(self.key.encode()).hexdigest()


def _whole_part(folder: Path) -> Arrays | None:
    try:
        arrays = {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in folder.iterdir()}
    except OSError, ValueError, EOFError, SyntaxError, TokenError:
        return None
    return arrays if checksum(arrays) == folder.name else None
