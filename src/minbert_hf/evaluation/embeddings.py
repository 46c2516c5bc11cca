"""Score a model's embeddings on a task's pairs, by the cosine of each pair's two vectors."""

from collections.abc import Iterable

import numpy as np

from minbert_hf.evaluation.kinds import Scorer
from minbert_hf.evaluation.metrics import Metrics
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.texts import Row

PREFIX = "embedding_"  # of these metrics' names


def embedding_cosines(predictor: Predictor, pairs: Iterable[Row]) -> np.ndarray:
    """(pairs, 1) by the embeddings of `predictor`."""
    vectors = predictor.embed([text for pair in pairs for text in pair], normalize=True)
    return (vectors[0::2] * vectors[1::2]).sum(1, keepdims=True)


def embedding_metrics(scorer: Scorer, cosines: np.ndarray, labels: np.ndarray) -> Metrics:
    """The metrics of `scorer`, for the `cosines` in place of the head's scores."""
    return {PREFIX + name: value for name, value in scorer.metrics(cosines, labels).items()}
