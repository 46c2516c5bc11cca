"""Arrays that lie in memory-mapped files if they are large, so that the system can drop their pages at any time."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from tempfile import SpooledTemporaryFile

import numpy as np
from huggingface_hub import cached_assets_path

MOST_BYTES_IN_MEMORY = 2**20  # of one array

Arrays = dict[str, np.ndarray]


def scratch_folder() -> str | None:
    """A folder in the Hugging Face cache, as the temporary one is often held in memory. None if it is read-only."""
    with suppress(OSError, ValueError):
        folder = cached_assets_path("minbert_hf", "scratch")
        if os.access(folder, os.W_OK):
            return str(folder)
    return None


def spooled(chunks: Iterable[Arrays]) -> Arrays:
    """For each name in the `chunks`, their arrays end to end. The results are read-only, and their files unnamed."""
    folder = scratch_folder()
    files: dict[str, SpooledTemporaryFile[bytes]] = {}
    firsts: Arrays = {}
    with ExitStack() as stack:
        for chunk in chunks:
            for name, array in chunk.items():
                if name not in files:
                    files[name] = stack.enter_context(SpooledTemporaryFile(MOST_BYTES_IN_MEMORY, dir=folder))
                    firsts[name] = array[:0].copy()
                if array.nbytes > MOST_BYTES_IN_MEMORY:  # it would be copied in memory first
                    files[name].rollover()
                files[name].write(np.ascontiguousarray(array, firsts[name].dtype).reshape(-1).view(np.uint8).data)
        return {name: _read(files[name], first) for name, first in firsts.items()}


def mapped(array: np.ndarray) -> np.ndarray:
    """An `array` that will not change any more: itself if it is small or holds objects, and else a mapped copy."""
    if array.nbytes <= MOST_BYTES_IN_MEMORY or array.dtype.hasobject:
        return array
    return spooled([{"all": array}])["all"]


def _read(file: SpooledTemporaryFile[bytes], like: np.ndarray) -> np.ndarray:
    is_large = file.tell() > MOST_BYTES_IN_MEMORY
    file.seek(0)
    values = np.asarray(np.memmap(file, like.dtype, "r")) if is_large else np.frombuffer(file.read(), like.dtype)
    return values.reshape(-1, *like.shape[1:])
