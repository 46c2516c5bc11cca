"""From a JSON request to its answers. The Inference Endpoints handler and `minbert serve` both use this.

{"inputs": ["A lovely film."], "parameters": {"task": "sentiment"}}
{"inputs": [["first text", "second text"]], "parameters": {"task": "similarity"}}
{"inputs": ["A lovely film."], "parameters": {"tasks": "all"}}
{"inputs": ["A lovely film."], "parameters": {"embed": true}}
{"inputs": {"source_sentence": "...", "sentences": ["...", "..."]}}
"""

from pathlib import Path
from typing import Any, Self

from .errors import MinBertError
from .predictor import Predictor

MAX_INPUTS = 10_000
MAX_PROBABILITIES = 1_000_000
PARAMETERS: dict[str, Any] = {
    "task": str,
    "tasks": str | list,
    "top_k": int,
    "embed": bool,
    "normalize": bool,
    "prompt_name": str,
}


class Endpoint:
    """Answers one request at each call, with a `predictor`. A bad request raises `MinBertError`, a `ValueError`."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    @classmethod
    def from_pretrained(cls, name: str | Path) -> Self:
        """For the model in the folder or repo `name`."""
        return cls(Predictor.from_pretrained(name))

    def __call__(self, request: Any) -> list[Any]:
        """The answers to a `request`, as JSON values."""
        inputs, parameters = _read(request)
        names_a_task = "task" in parameters or "tasks" in parameters
        if isinstance(inputs, dict) and "source_sentence" in inputs:
            if not isinstance(inputs.get("sentences"), list) or names_a_task:
                raise MinBertError('"source_sentence" goes with a list of "sentences", and with no "task".')
            return self._cosines(limited([inputs["source_sentence"], *inputs["sentences"]]))
        if parameters.get("embed"):
            if names_a_task:
                raise MinBertError('Ask for either "embed" or a "task".')
            texts = limited(inputs if isinstance(inputs, list) else [inputs])
            vectors = self.predictor.embed(texts, parameters.get("normalize", False), parameters.get("prompt_name"))
            return [vector.tolist() for vector in vectors]
        return self._predictions(inputs, parameters)

    def _predictions(self, inputs: Any, parameters: dict[str, Any]) -> list[Any]:
        top_k = parameters.get("top_k")
        wanted = parameters["tasks"] if "tasks" in parameters else [self.predictor.task(parameters.get("task")).name]
        tasks, batch = self.predictor.tasks_and_batch(inputs, wanted)
        numbers_per_input = sum(min(task.output.size, top_k or task.output.size) for task in tasks)
        if len(limited(batch)) * numbers_per_input > MAX_PROBABILITIES:
            raise MinBertError(f'The answer would hold over {MAX_PROBABILITIES:,} probabilities. Set a lower "top_k".')
        if "tasks" in parameters:
            return self.predictor.predict_all(batch, [task.name for task in tasks], top_k)
        return self.predictor.predict(tasks[0].name, batch, top_k)

    def _cosines(self, texts: list[str]) -> list[float | None]:
        """The cosine of the first of `texts` with each other one; None where either is empty or unreadable."""
        vectors = self.predictor.embed(texts, normalize=True)
        first_problem, *problems = self.predictor.problems(texts)
        cosines = (vectors[1:] @ vectors[0]).tolist()
        return [None if first_problem or problem else cosine for cosine, problem in zip(cosines, problems, strict=True)]


def _read(data: Any) -> tuple[Any, dict[str, Any]]:
    """The inputs and the parameters in a request's `data`."""
    if not isinstance(data, dict) or not isinstance(data.get("inputs"), str | list | dict):
        raise MinBertError('Send a JSON object whose "inputs" is a text, a pair of texts or a list of these.')
    for name in data.keys() & {"task", "tasks"}:
        raise MinBertError(f'"{name}" belongs inside "parameters".')
    problem = MinBertError(
        '"parameters" takes "task" or "tasks" with "top_k", or "embed" with "normalize" and "prompt_name".'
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
        raise MinBertError(f"The request has {len(inputs):,} inputs; the limit is {MAX_INPUTS:,}.")
    return inputs
