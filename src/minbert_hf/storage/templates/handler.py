"""Serves this repo on Hugging Face Inference Endpoints, from its own files. `endpoint.py` shows the requests."""

from typing import Any

from transformers.dynamic_module_utils import get_class_from_dynamic_module


class EndpointHandler:
    """Loads the model in the folder `path`, and answers one request at each call."""

    def __init__(self, path: str = "") -> None:
        folder = str(path) or "."
        self.endpoint = get_class_from_dynamic_module("endpoint.Endpoint", folder).from_pretrained(folder)

    def __call__(self, data: dict[str, Any]) -> list[Any]:
        return self.endpoint(data)
