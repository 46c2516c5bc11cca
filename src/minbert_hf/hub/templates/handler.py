"""Serves this repo on Hugging Face Inference Endpoints, from its own files.

    {"inputs": ["A lovely film."], "parameters": {"task": "sentiment"}}
    {"inputs": [["first text", "second text"]], "parameters": {"task": "similarity"}}
    {"inputs": ["A lovely film."], "parameters": {"embed": true}}
    {"inputs": {"source_sentence": "...", "sentences": ["...", "..."]}}

A bad request raises `ValueError`, whose message says what to change.
"""

from typing import Any

from transformers.dynamic_module_utils import get_class_from_dynamic_module

MAX_INPUTS = 10_000
MAX_PROBABILITIES = 1_000_000
PARAMETERS = {"task": str, "top_k": int, "embed": bool, "normalize": bool}


class EndpointHandler:
    def __init__(self, path: str = "") -> None:
        folder = str(path) or "."
        self.predictor = get_class_from_dynamic_module("predictor.Predictor", folder).from_pretrained(folder)

    def __call__(self, data: dict[str, Any]) -> list[Any]:
        if not isinstance(data, dict) or not isinstance(data.get("inputs"), str | list | dict):
            raise ValueError('Send a JSON object whose "inputs" is a text, a pair of texts or a list of these.')
        inputs, parameters = data["inputs"], data.get("parameters") or {}
        if "task" in data:
            raise ValueError('"task" belongs inside "parameters".')
        if not isinstance(parameters, dict) or not all(
            isinstance(value, PARAMETERS.get(name, ())) for name, value in parameters.items()
        ):
            raise ValueError('"parameters" takes "task" and "top_k", or "embed" and "normalize" (true or false).')

        if isinstance(inputs, dict) and "source_sentence" in inputs:
            if not isinstance(inputs.get("sentences"), list) or "task" in parameters:
                raise ValueError('"source_sentence" goes with a list of "sentences", and with no "task".')
            return self.cosines(limited([inputs["source_sentence"], *inputs["sentences"]]))
        if parameters.get("embed"):
            if "task" in parameters:
                raise ValueError('Ask for either "embed" or a "task".')
            texts = inputs if isinstance(inputs, list) else [inputs]
            return self.predictor.embed(limited(texts), parameters.get("normalize", False)).tolist()
        task = self.predictor.task(parameters.get("task"))
        batch, top_k = limited(task.as_batch(inputs)), parameters.get("top_k")
        if len(batch) * min(task.outputs, top_k or task.outputs) > MAX_PROBABILITIES:
            raise ValueError(f'The answer would hold over {MAX_PROBABILITIES:,} probabilities. Set a lower "top_k".')
        return self.predictor.predict(task.name, batch, top_k)

    def cosines(self, texts: list[str]) -> list[float | None]:
        """Of the first text with each other one; None where either is empty or unreadable."""
        vectors = self.predictor.embed(texts, normalize=True)
        first_problem, *problems = self.predictor.problems(texts)
        cosines = (vectors[1:] @ vectors[0]).tolist()
        return [None if first_problem or problem else cosine for cosine, problem in zip(cosines, problems, strict=True)]


def limited(inputs: list[Any]) -> list[Any]:
    if len(inputs) > MAX_INPUTS:
        raise ValueError(f"The request has {len(inputs):,} inputs; the limit is {MAX_INPUTS:,}.")
    return inputs
