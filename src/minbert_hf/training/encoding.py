"""One pass through the encoder for the requests of several objectives."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from torch import Tensor

from minbert_hf.model.inputs import PackedInput
from minbert_hf.model.modeling import MinBertModel
from minbert_hf.model.pooling import reads_first_token_only
from minbert_hf.model.sequences import Sequences, ranges
from minbert_hf.training.cached_encoder import CachedEncoder
from minbert_hf.training.objectives.base import Request


def encode_together(encoder: MinBertModel, groups: Sequence[Sequence[Request]]) -> list[Tensor]:
    """For each request in turn, the vectors that it asks of the `encoder`: one for each text, or for each token.

    Each of the `groups` holds the requests on one batch. Where there are several, a text is encoded once for them all.
    """
    parts: list[Sequences] = []
    readers: list[
        tuple[Request, np.ndarray]
    ] = []  # each request, with the indices of its texts among all that are encoded
    for group in groups:
        texts = Sequences.concatenate([request.texts for request in group])
        indices = np.arange(len(texts))
        if len(group) > 1:  # a lone request may want a text twice, under different dropout
            texts, indices = texts.distinct()
        ends = np.cumsum([len(request.texts) for request in group])
        readers += zip(group, np.split(indices + sum(len(part) for part in parts), ends[:-1]), strict=True)
        parts.append(texts)
    texts = Sequences.concatenate(parts)

    first_only = np.ones(len(texts), bool)
    for request, indices in readers:
        first_only[indices] &= reads_first_token_only(request.pooling)
    encoded = encoder.encode(PackedInput.of(texts, encoder.config, encoder.device, first_only))

    sizes = np.where(first_only, 1, texts.lengths)  # (texts,) their rows in the encoder's output
    results = []
    for request, indices in readers:
        rows = ranges((sizes.cumsum() - sizes)[indices], sizes[indices]) if request.pooling == "tokens" else indices
        results.append(encoder.pool(encoded, request.pooling)[rows])
    return results


def encode_frozen(encoder: CachedEncoder, groups: Sequence[Sequence[Request]]) -> list[Tensor]:
    """As `encode_together`, for a frozen `encoder`. Only requests for every token's vector make it compute."""
    model = encoder.model
    for_tokens = [[request for request in group if request.pooling == "tokens"] for group in groups]
    for_tokens = [group for group in for_tokens if group]
    with encoder.without_noise():
        computed = encode_together(model.bert, for_tokens) if for_tokens else []

    results = []
    for request in chain.from_iterable(groups):
        if request.pooling == "tokens":
            results.append(computed.pop(0))
        else:
            (vectors,) = encoder.vectors(request.texts, [request.pooling])
            results.append(vectors.to(model.device))
    return results
