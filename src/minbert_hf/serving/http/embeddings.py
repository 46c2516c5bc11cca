"""OpenAI's embeddings request and its answer."""

from base64 import b64encode
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from minbert_hf.model.endpoint import limited
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor


class EmbeddingsRequest(BaseModel, extra="forbid"):
    """`model` is only repeated in the answer. `prompt_name` is our addition, for a backbone that has prompts."""

    input: str | list[str]
    model: str = Field("minbert", max_length=256)
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
    user: str | None = None
    prompt_name: str | None = None


def answer_embeddings(predictor: Predictor, body: Any) -> dict[str, Any]:
    """The answer of a `predictor` to the request in `body`. Each vector has length 1, as OpenAI's have."""
    request = _read(body)
    size = predictor.config.embedding_size
    if request.dimensions not in (None, size):
        raise MinBertError(f'This model\'s vectors have {size} numbers. Leave "dimensions" out.')
    texts = limited([request.input] if isinstance(request.input, str) else request.input)
    rows, _ = predictor.tokens_to_embed(texts, request.prompt_name)
    for index, problem in enumerate(predictor.problems(texts)):
        if problem:
            raise MinBertError(f"Input {index} is {problem}.")
    vectors = predictor.embed(texts, normalize=True, prompt_name=request.prompt_name).astype("<f4")
    if request.encoding_format == "base64":
        encoded: list[Any] = [b64encode(vector.tobytes()).decode() for vector in vectors]
    else:
        encoded = [vector.tolist() for vector in vectors]
    return {
        "object": "list",
        "model": request.model,
        "data": [{"object": "embedding", "index": index, "embedding": one} for index, one in enumerate(encoded)],
        "usage": {"prompt_tokens": len(rows.ids), "total_tokens": len(rows.ids)},
    }


def _read(body: Any) -> EmbeddingsRequest:
    try:
        return EmbeddingsRequest.model_validate(body)
    except ValidationError as error:
        problem = error.errors()[0]
    field = str(problem["loc"][0]) if problem["loc"] else "input"
    if field == "input":  # token ids would be those of another tokenizer
        raise MinBertError('Send a JSON object whose "input" is a text or a list of texts, and not token ids.')
    raise MinBertError(f"{field!r:.80}: {problem['msg']}.")
