"""One pass through the encoder for the requests of several objectives: planned on the host, then run."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from minbert_hf.model.encoder import Encoded
from minbert_hf.model.inputs import PackedInput
from minbert_hf.model.modeling import MinBertModel
from minbert_hf.model.pooling import Pooling, reads_first_token_only
from minbert_hf.model.sequences import Sequences, ranges
from minbert_hf.training.cached_encoder import CachedEncoder
from minbert_hf.training.objectives.base import Request

Groups = Sequence[Sequence[Request]]  # each holds the requests on one batch


@dataclass(frozen=True)
class Reading:
    """Where a request finds its vectors among all that a pass gives with its `pooling`."""

    pooling: Pooling
    rows: Tensor


@dataclass(frozen=True)
class Pass:
    """Some requests, and what the encoder reads for them."""

    requests: list[Request]
    answers: list[Reading | Tensor]  # for each request; the vectors themselves, if a frozen encoder had them
    parts: list[PackedInput]  # one, unless the texts have too many tokens for the memory


class PassEncoder:
    """Plans and runs the passes of an `encoder`.

    Args:
        encoder: The one that is being trained.
        frozen: Its cache, if all of it is frozen. Then only requests for every token's vector make it compute.
        tokens_at_once: For about how many tokens the memory holds activations.
    """

    def __init__(self, encoder: MinBertModel, frozen: CachedEncoder | None, tokens_at_once: int) -> None:
        self.encoder = encoder
        self.frozen = frozen
        self.tokens_at_once = tokens_at_once

    def plan(self, groups: Groups) -> Pass:
        """The pass for these `groups` of requests, on the host."""
        requests = list(chain.from_iterable(groups))
        if self.frozen is None:
            readings, parts = self._pack(groups)
            return Pass(requests, [*readings], parts)

        for_tokens = [[request for request in group if request.pooling == "tokens"] for group in groups]
        readings, parts = [], []
        if any(for_tokens):
            with self.frozen.without_noise():
                readings, parts = self._pack(for_tokens)
        answers: list[Reading | Tensor] = []
        for request in requests:
            if request.pooling == "tokens":
                answers.append(readings.pop(0))
            else:
                answers += self.frozen.vectors(request.texts, [request.pooling])
        return Pass(requests, answers, parts)

    def run(self, planned: Pass) -> list[Tensor]:
        """For each request of a pass that is on the device, its vectors: one for each text, or for each token."""
        poolings = list(dict.fromkeys(one.pooling for one in planned.answers if isinstance(one, Reading)))
        pooled = {}
        if poolings:
            with self.frozen.without_noise() if self.frozen else nullcontext():
                pooled = dict(zip(poolings, self._encode(planned.parts, poolings), strict=True))
        return [
            pooled[answer.pooling].index_select(0, answer.rows) if isinstance(answer, Reading) else answer
            for answer in planned.answers
        ]

    def _pack(self, groups: Groups) -> tuple[list[Reading], list[PackedInput]]:
        texts, readers = _texts_and_readers(groups)
        first_only = np.ones(len(texts), bool)
        for request, indices in readers:
            first_only[indices] &= reads_first_token_only(request.pooling)

        sizes = np.where(first_only, 1, texts.lengths)  # (texts,) their rows in the encoder's output
        readings = []
        for request, indices in readers:
            rows = ranges((sizes.cumsum() - sizes)[indices], sizes[indices]) if request.pooling == "tokens" else indices
            readings.append(Reading(request.pooling, torch.as_tensor(rows)))
        return readings, [self.encoder.pack(texts[part], first_only[part]) for part in self._parts(texts.lengths)]

    def _parts(self, lengths: np.ndarray) -> list[np.ndarray]:
        """Runs of texts. Only the first may be short, since all but the last are computed twice."""
        tokens_after = lengths.sum() - lengths.cumsum()
        return np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(tokens_after // self.tokens_at_once)) + 1)

    def _encode(self, parts: list[PackedInput], poolings: list[Pooling]) -> list[Tensor]:
        """A loss may compare all rows of a batch, so it gets all vectors at once.

        Only the last part keeps its activations. The backward pass computes those of each other part when it is there.
        """

        def pooled(part: PackedInput, encode: Callable[[PackedInput], Encoded]) -> list[Tensor]:
            encoded = encode(part)
            return [self.encoder.pool(encoded, pooling) for pooling in poolings]

        if len(parts) == 1:
            return pooled(parts[0], self.encoder.encode)

        def recomputed(part: PackedInput) -> list[Tensor]:
            # `checkpoint` repeats the dropout only on devices on which it gets a tensor.
            return checkpoint(lambda _: pooled(part, self.encoder.encode), part.tokens, use_reentrant=False)

        results = [*map(recomputed, parts[:-1]), pooled(parts[-1], self.encoder.encode)]
        return [torch.cat(vectors) for vectors in zip(*results, strict=True)]


def _texts_and_readers(groups: Groups) -> tuple[Sequences, list[tuple[Request, np.ndarray]]]:
    """All texts to encode, and each request with the indices of its own. Within a group, a text is encoded once."""
    parts: list[Sequences] = []
    readers: list[tuple[Request, np.ndarray]] = []
    for group in filter(None, groups):
        texts = Sequences.concatenate([request.texts for request in group])
        indices = np.arange(len(texts))
        if len(group) > 1:  # a lone request may want a text twice, under different dropout
            texts, indices = texts.distinct()
        ends = np.cumsum([len(request.texts) for request in group])
        readers += zip(group, np.split(indices + sum(len(part) for part in parts), ends[:-1]), strict=True)
        parts.append(texts)
    return Sequences.concatenate(parts), readers
