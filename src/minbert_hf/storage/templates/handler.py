"""Serves this repo on Hugging Face Inference Endpoints, from its own files.

    {"inputs": ["A lovely film."], "parameters": {"task": "sentiment"}}
    {"inputs": [["first text", "second text"]], "parameters": {"task": "similarity"}}
    {"inputs": ["A lovely film."], "parameters": {"tasks": "all"}}
    {"inputs": ["A lovely film."], "parameters": {"embed": true}}
    {"inputs": {"source_sentence": "...", "sentences": ["...", "..."]}}

A bad request raises `ValueError`, whose message says what to change.
"""

from typing import Any

from transformers.dynamic_module_utils import get_class_from_dynamic_module

MAX_INPUTS = 10_000
MAX_PROBABILITIES = 1_000_000
PARAMETERS: dict[str, Any] = {"task": str, "tasks": str | list, "top_k": int, "embed": bool, "normalize": bool}


class EndpointHandler:
    """Loads the model in the folder `path`, and answers one request at each call."""

    def __init__(self, path: str = "") -> None:
        folder = str(path) or "."
        self.predictor = get_class_from_dynamic_module("predictor.Predictor", folder).from_pretrained(folder)

    def __call__(self, data: dict[str, Any]) -> list[Any]:
        inputs, parameters = read_request(data)
        names_a_task = "task" in parameters or "tasks" in parameters
        if isinstance(inputs, dict) and "source_sentence" in inputs:
            if not isinstance(inputs.get("sentences"), list) or names_a_task:
                raise ValueError('"source_sentence" goes with a list of "sentences", and with no "task".')
            return self.cosines(limited([inputs["source_sentence"], *inputs["sentences"]]))
        if parameters.get("embed"):
            if names_a_task:
                raise ValueError('Ask for either "embed" or a "task".')
            texts = inputs if isinstance(inputs, list) else [inputs]
            return self.predictor.embed(limited(texts), parameters.get("normalize", False)).tolist()
        top_k = parameters.get("top_k")
        wanted = parameters["tasks"] if "tasks" in parameters else [self.predictor.task(parameters.get("task")).name]
        tasks, batch = self.predictor.tasks_and_batch(inputs, wanted)
        numbers_per_input = sum(min(task.output.size, top_k or task.output.size) for task in tasks)
        if len(limited(batch)) * numbers_per_input > MAX_PROBABILITIES:
            raise ValueError(f'The answer would hold over {MAX_PROBABILITIES:,} probabilities. Set a lower "top_k".')
        if "tasks" in parameters:
            return self.predictor.predict_all(batch, [task.name for task in tasks], top_k)
        return self.predictor.predict(tasks[0].name, batch, top_k)

    def cosines(self, texts: list[str]) -> list[float | None]:
        """The cosine of the first of `texts` with each other one; None where either is empty or unreadable."""
        vectors = self.predictor.embed(texts, normalize=True)
        first_problem, *problems = self.predictor.problems(texts)
        cosines = (vectors[1:] @ vectors[0]).tolist()
        return [None if first_problem or problem else cosine for cosine, problem in zip(cosines, problems, strict=True)]


def read_request(data: Any) -> tuple[Any, dict[str, Any]]:
    """The inputs and the parameters in a request's `data`."""
    if not isinstance(data, dict) or not isinstance(data.get("inputs"), str | list | dict):
        raise ValueError('Send a JSON object whose "inputs" is a text, a pair of texts or a list of these.')
    for name in data.keys() & {"task", "tasks"}:
        raise ValueError(f'"{name}" belongs inside "parameters".')
    problem = ValueError(
        '"parameters" takes "task" or "tasks" with "top_k", or "embed" and "normalize" (true or false).'
    )
    parameters = data.get("parameters") or {}
    if not isinstance(parameters, dict) or parameters.keys() >= {"task", "tasks"}:
        raise problem
    for name, value in parameters.items():
        if not isinstance(value, PARAMETERS.get(name, ())):
            raise problem
    return data["inputs"], parameters


def limited(inputs: list[Any]) -> list[Any]:
    """The same `inputs`, unless there are too many."""
    if len(inputs) > MAX_INPUTS:
        raise ValueError(f"The request has {len(inputs):,} inputs; the limit is {MAX_INPUTS:,}.")
    return inputs
