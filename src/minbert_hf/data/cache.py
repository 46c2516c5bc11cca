"""Arrays that took long to compute, kept in the Hugging Face cache. A run works the same without them."""

import hashlib
import inspect
import json
import logging
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import cached_assets_path
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from minbert_hf.model.texts import Row
from minbert_hf.storage.atomic import staged_file

logger = logging.getLogger(__name__)

FEWEST_ROWS = 5000  # fewer take under a quarter of a second

Arrays = dict[str, np.ndarray]


def checksum(arrays: Mapping[str, np.ndarray]) -> str:
    """A CRC-32 of `arrays`. Damage to a safetensors file's data is not noticed when it loads, so we store this."""
    value = 0
    for name in sorted(arrays):
        value = zlib.crc32(np.ascontiguousarray(arrays[name]).data, zlib.crc32(name.encode(), value))
    return f"{value:08x}"


@dataclass(frozen=True)
class CacheEntry:
    """One file of named arrays."""

    kind: str  # the cache's subfolder
    key: str  # all that the arrays depend on

    def load(self) -> Arrays | None:
        """None if the entry is absent or damaged."""
        try:
            with safe_open(self._path(), "np") as file:
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                return arrays if (file.metadata() or {}).get("checksum") == checksum(arrays) else None
        except OSError, ValueError, SafetensorError:
            return None

    def save(self, arrays: Arrays) -> None:
        """Store `arrays`, unless the cache cannot be written to."""
        try:
            path = self._path()
            path.parent.chmod(0o700)  # token ids can be read back as text
            with staged_file(path) as partial:
                save_file(arrays, partial, metadata={"checksum": checksum(arrays)})
        except (OSError, ValueError) as error:
            logger.info(f"This run goes on without the cache: {error}")

    def _path(self) -> Path:
        name = hashlib.sha256(self.key.encode()).hexdigest()
        return cached_assets_path("minbert_hf", self.kind, name) / "arrays.safetensors"


def cached(compute: Callable[[], Arrays], rows: Sequence[Row], code: Callable, settings: str = "") -> Arrays:
    """The result of `compute`, which depends on nothing but `rows`, the file that holds `code`, and `settings`."""
    if len(rows) < FEWEST_ROWS:
        return compute()
    content = Path(inspect.getfile(code)).read_bytes() + json.dumps([settings, rows]).encode()
    entry = CacheEntry("prepared", hashlib.sha256(content).hexdigest())
    arrays = entry.load()
    if arrays is None:
        arrays = compute()
        entry.save(arrays)
    return arrays
