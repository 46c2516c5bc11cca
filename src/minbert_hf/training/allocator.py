"""Keep the memory of one step for the next.

By default glibc gives every large block back to the system. A step frees and allocates gigabytes, so on a CPU it then
spends up to a fifth of its time on page faults.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# The numbers of `mallopt`'s parameters in malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4

KEEPING = {M_TRIM_THRESHOLD: -1, M_MMAP_MAX: 0}
# Once any is set, glibc no longer adapts its thresholds. These are the values at which they would have ended.
USUAL = {M_TRIM_THRESHOLD: 2**26, M_MMAP_THRESHOLD: 2**25, M_MMAP_MAX: 2**16}


@contextmanager
def keeping_freed_memory(device: torch.device) -> Iterator[None]:
    """For steps on a `device`. The memory goes back to the system at the end."""
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for parameter, value in KEEPING.items():
        libc.mallopt(parameter, value)
    try:
        yield
    finally:
        for parameter, value in USUAL.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)
