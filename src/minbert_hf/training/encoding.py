"""One pass through the encoder for the requests of several objectives."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from minbert_hf.model.inputs import PackedInput
from minbert_hf.model.modeling import MinBertModel
from minbert_hf.model.pooling import reads_first_token_only
from minbert_hf.model.sequences import Sequences
from minbert_hf.training.objectives.base import Request


def encode_together(encoder: MinBertModel, requests: Sequence[Request]) -> list[Tensor]:
    """For each of the `requests`, the vectors that it asks of the `encoder`: one for each text, or for each token."""
    texts = Sequences.concatenate([request.texts for request in requests])
    text_counts = [len(request.texts) for request in requests]
    first_only = np.repeat([reads_first_token_only(request.pooling) for request in requests], text_counts)
    encoded = encoder.encode(PackedInput.of(texts, encoder.config, encoder.device, first_only))

    # Where each request's texts begin among all texts, and where each text's vectors begin in the encoder's output.
    text_starts = np.cumsum([0, *text_counts])
    output_starts = np.cumsum([0, *np.where(first_only, 1, texts.lengths)])
    results = []
    for request, start, end in zip(requests, text_starts[:-1], text_starts[1:], strict=True):
        if request.pooling is None:
            results.append(encoded.hidden[output_starts[start] : output_starts[end]])
        else:
            results.append(encoder.pool(encoded, request.pooling)[start:end])
    return results
