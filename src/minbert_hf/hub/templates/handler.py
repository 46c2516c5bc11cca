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
PARAMETERS = {"task": str, "embed": bool, "normalize": bool}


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
            raise ValueError('"parameters" takes "task" (a name), or "embed" and "normalize" (true or false).')

        if isinstance(inputs, dict) and "source_sentence" in inputs:
            if not isinstance(inputs.get("sentences"), list) or "task" in parameters:
                raise ValueError('"source_sentence" goes with a list of "sentences", and with no "task".')
            vectors = self.predictor.embed(limited([inputs["source_sentence"], *inputs["sentences"]]), normalize=True)
            return (vectors[1:] @ vectors[0]).tolist()
        if parameters.get("embed"):
            if "task" in parameters:
                raise ValueError('Ask for either "embed" or a "task".')
            texts = inputs if isinstance(inputs, list) else [inputs]
            return self.predictor.embed(limited(texts), parameters.get("normalize", False)).tolist()
        task = self.predictor.task(parameters.get("task"))
        return self.predictor.predict(task.name, limited(task.as_batch(inputs)))


def limited(inputs: list[Any]) -> list[Any]:
    if len(inputs) > MAX_INPUTS:
        raise ValueError(f"The request has {len(inputs):,} inputs; the limit is {MAX_INPUTS:,}.")
    return inputs
