"""A step reuses the memory of the one before, and a run gives it back."""

import platform

import pytest
from support.workers import fresh_python

FAULTS = """
import resource, psutil, torch
from minbert_hf.training.allocator import keeping_freed_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(b"1") * 2**26
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with keeping_freed_memory(torch.device("cpu")):
    first, second, held = faults(), faults(), psutil.Process().memory_info().rss
print(second < first / 10, psutil.Process().memory_info().rss < held - 2**25)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is set")
def test_a_large_block_is_kept_until_the_end():
    assert fresh_python("-c", FAULTS, environment={"GLIBC_TUNABLES": ""}).stdout.split() == ["True", "True"]
