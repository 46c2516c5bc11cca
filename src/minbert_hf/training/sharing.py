"""Send a value from the main process to all others, so that each machine holds its large arrays only once.

The first process of each machine writes them to a file, which all of that machine map. No disk need be shared.
"""

import pickle
from contextlib import ExitStack
from itertools import accumulate
from tempfile import NamedTemporaryFile
from typing import IO, Any

import numpy as np
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

from minbert_hf.storage import mapped

PIECE_BYTES = 2**25  # that are sent at a time
ALIGNMENT = 64


def share(value: Any) -> Any:
    """The main process's `value`, in every process. All must call this. The others' large arrays are read-only."""
    state = PartialState()
    large: list[memoryview] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes <= mapped.MOST_BYTES_IN_MEMORY:
            return True
        large.append(buffer.raw())
        return False

    pickled = pickle.dumps(value, protocol=5, buffer_callback=stays_in_pickle)
    pickled, sizes = broadcast_object_list([pickled, [buffer.nbytes for buffer in large]])
    buffers = _mapped_on_each_machine(large, sizes) if sizes else []
    return value if state.is_main_process else pickle.loads(pickled, buffers=buffers)


def _mapped_on_each_machine(large: list[memoryview], sizes: list[int]) -> list[np.ndarray]:
    """`large` are the main process's buffers, whose `sizes` all know."""
    state = PartialState()
    starts = [0, *accumulate(size + -size % ALIGNMENT for size in sizes[:-1])]
    with ExitStack() as stack:
        file: IO[bytes] | None = None
        if state.is_local_main_process:
            file = stack.enter_context(NamedTemporaryFile(dir=mapped.scratch_folder(), delete_on_close=False))
        paths = gather_object([file and file.name])
        has_other_machines = any(paths[1:])
        for number, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            for offset in range(0, size, PIECE_BYTES):
                piece = bytes(large[number][offset : offset + PIECE_BYTES]) if state.is_main_process else b""
                if has_other_machines:
                    (piece,) = broadcast_object_list([piece])
                if file:
                    file.seek(start + offset)
                    file.write(piece)
        if file:
            file.close()
        _wait_for_all()
        content = np.memmap(paths[state.process_index - state.local_process_index], np.uint8, "r")
        _wait_for_all()  # then the file's name may go
    return [content[start : start + size] for start, size in zip(starts, sizes, strict=True)]


def _wait_for_all() -> None:
    gather_object([None])
