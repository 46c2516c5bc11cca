"""What a task may be."""

import pytest

from minbert_hf import MinBertError, Task


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either `labels` or"),
        ({"labels": ["a", "A "]}, "twice"),
        ({"labels": list(map(str, range(10_001)))}, "2 to 10,000"),
        ({"range": (1, 1)}, "lowest, highest"),
        ({"range": (0, 1), "encoding": "siamese"}, "needs `pair: true`"),
        ({"range": (0, 1), "pair": True, "head": "cosine"}, "needs `encoding: siamese`"),
        ({"range": (0, 1), "pooling": "maen"}, "Did you mean 'mean'"),
    ],
)
def test_an_impossible_task_is_named(options, message):
    with pytest.raises(MinBertError, match=message):
        Task("task", **options)
