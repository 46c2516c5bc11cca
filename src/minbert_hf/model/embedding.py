"""How a model turns a text into one sentence vector, in the terms of sentence-transformers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor, nn

from .errors import MinBertError, suggest

# {"type": "Normalize"}, or {"type": "Dense", "size": 256, "bias": True, "activation": "Tanh"}
Step = dict[str, Any]
ACTIVATIONS = ("Identity", "Tanh", "Hardtanh", "Sigmoid", "ReLU", "GELU", "SiLU")  # classes of torch.nn
USUAL_PROMPTS = {"query": "", "document": ""}  # every sentence-transformers model has these


@dataclass(frozen=True)
class Embedding:
    """By default, a text's vector is the mean of all its tokens.

    Attributes:
        pooling: Which vector of the encoder it starts from.
        steps: What follows the pooling, in order.
        max_tokens: Where a text is cut, if that is before the model's own limit.
        lower_case: Whether a text is put in lower case first.
        prompts: By name, texts that are put before an input.
        default_prompt: The name of the one that is used if a call names none.
        kept_size: How many of the first numbers are kept, if not all.
        similarity: How sentence-transformers compares two vectors.
    """

    pooling: Literal["mean", "cls"] = "mean"
    steps: Sequence[Step] = ()
    max_tokens: int | None = None
    lower_case: bool = False
    prompts: dict[str, str] = field(default_factory=dict)
    default_prompt: str | None = None
    kept_size: int | None = None
    similarity: str = "cosine"

    def size(self, hidden_size: int) -> int:
        """That of a vector, on an encoder of this `hidden_size`."""
        *_, size = hidden_size, *(step["size"] for step in self.steps if "size" in step)
        return min(size, self.kept_size or size)

    def prepared(self, texts: Sequence[str], prompt_name: str | None) -> list[str]:
        """The `texts` as the tokenizer gets them, under the prompt `prompt_name` or the default one."""
        name = self.default_prompt if prompt_name is None else prompt_name
        prompts = USUAL_PROMPTS | self.prompts
        if name is not None and name not in prompts:
            raise MinBertError(f"This model has no prompt {name!r:.80}. {suggest(name, prompts)}")
        prompt = "" if name is None else prompts[name]
        return [(prompt + text).lower() if self.lower_case else prompt + text for text in texts]


class Normalize(nn.Module):
    """Scale each vector to length 1."""

    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors)


class Dense(nn.Module):
    """The `Dense` module of sentence-transformers, with the names of its tensors."""

    def __init__(self, input_size: int, step: Step) -> None:
        super().__init__()
        if step["activation"] not in ACTIVATIONS:
            raise MinBertError(f"A Dense module's activation must be one of: {', '.join(ACTIVATIONS)}.")
        self.linear = nn.Linear(input_size, step["size"], step["bias"])
        self.activation = getattr(nn, step["activation"])()

    def forward(self, vectors: Tensor) -> Tensor:
        return self.activation(self.linear(vectors.to(self.linear.weight)))


class Projection(nn.Module):
    """The steps of an `embedding`: pooled (texts, `hidden_size`) -> (texts, size), in float32."""

    def __init__(self, embedding: Embedding, hidden_size: int) -> None:
        super().__init__()
        self.kept_size = embedding.kept_size
        self.steps = nn.Sequential()
        size = hidden_size
        for step in embedding.steps:
            self.steps.append(Dense(size, step) if step["type"] == "Dense" else Normalize())
            size = step.get("size", size)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.steps(pooled).float()[:, : self.kept_size]
