"""The `minbert` pipeline."""

import pytest
from support import tiny
from transformers import pipeline

from minbert_hf import MinBertError, Predictor


def test_our_pipeline_serves_every_task(repo):
    pipe, predictor = pipeline("minbert", model=repo), Predictor.from_pretrained(repo)
    for name, task in predictor.tasks.items():
        inputs = tiny.inputs_for(task)
        assert pipe(inputs, task=name) == predictor.predict(name, inputs)
        assert pipe(inputs[0], task=name) == predictor.predict(name, inputs[:1])
    with pytest.raises(MinBertError, match="takes texts"):
        pipe(("a cat", "a dog"))
