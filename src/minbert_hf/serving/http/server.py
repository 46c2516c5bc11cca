"""The routes, and the process that serves them."""

import logging
import socket
from functools import partial
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from minbert_hf.model.endpoint import Endpoint
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.serving.http.access import Access
from minbert_hf.serving.http.embeddings import EmbeddingsRequest, answer_embeddings
from minbert_hf.serving.http.intake import Intake, error_response
from minbert_hf.serving.http.merging import MergingBackend
from minbert_hf.serving.http.metrics import Metrics

logger = logging.getLogger(__name__)

PREDICT_SCHEMA = {
    "type": "object",
    "required": ["inputs"],
    "properties": {
        "inputs": {"description": "A text, a pair of texts, or a list of either."},
        "parameters": {
            "type": "object",
            "properties": {
                "task": {"type": "string", "description": "One task. By default, the model's first."},
                "tasks": {"description": 'A list of tasks, or "all". Each answer then stands under its name.'},
                "top_k": {"type": "integer", "description": "Keep the probabilities of only this many classes."},
                "embed": {"type": "boolean", "description": "Give sentence vectors in place of a task's answers."},
                "normalize": {"type": "boolean", "description": "Scale each vector to length 1."},
                "prompt_name": {"type": "string", "description": "One of the backbone's prompts."},
            },
        },
    },
    "example": {"inputs": ["The parcel came today."], "parameters": {"tasks": "all"}},
}


def build_app(predictor: Predictor, access: Access, max_requests: int) -> FastAPI:
    """The application that serves a `predictor` under these `access` rules, to `max_requests` at once."""
    metrics = Metrics()
    merging = Predictor(MergingBackend(predictor.backend, metrics.count_pass), predictor.tokenizer)
    intake = Intake(access, metrics, max_requests)
    app = FastAPI(title="minBERT", version=version("minbert-hf"), redoc_url=None)
    app.exception_handler(HTTPException)(lambda request, error: error_response(error))

    @app.post("/", include_in_schema=False)  # where Inference Endpoints send a request
    @app.post("/predict", openapi_extra=_with_body(PREDICT_SCHEMA))
    async def predict(request: Request) -> Response:
        """Answer one task or several for each input."""
        return await intake.respond(request, Endpoint(merging))

    @app.post("/v1/embeddings", openapi_extra=_with_body(EmbeddingsRequest.model_json_schema()))
    async def embeddings(request: Request) -> Response:
        """Sentence vectors, as OpenAI's API gives them."""
        return await intake.respond(request, partial(answer_embeddings, merging))

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is loaded. It needs no key."""
        return {"status": "ok"}

    @app.get("/metrics")
    async def prometheus_metrics(request: Request) -> Response:
        """Counts and times, in the text format of Prometheus."""
        access.check(request)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    if access.api_key:  # so that the OpenAPI page asks for it
        schema = app.openapi()
        schema["components"] = {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}
        schema["security"] = [{"key": []}]
    return app


def reserve_port(host: str, port: int) -> socket.socket:
    """Take the `port` on `host` before the model loads, so that a mistake shows at once. Nothing is accepted yet."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        reserved = socket.socket(family, kind)
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(address)
    except OSError as error:
        raise MinBertError(f"Cannot listen on port {port} of {host}: {error.strerror}.") from None
    return reserved


def run(app: FastAPI, reserved: socket.socket) -> None:
    """Serve the `app` on a `reserved` port. SIGTERM or Ctrl-C ends it once all accepted requests are answered."""
    host, port, *_ = reserved.getsockname()
    reserved.listen()
    address = f"[{host}]" if ":" in host else host
    logger.info(f"Serving on http://{address}:{port}. The page /docs describes the routes.")
    # An access log would hold whatever a client puts into a URL.
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([reserved])


def _with_body(schema: dict[str, Any]) -> dict[str, Any]:
    """The routes read their own bodies, so FastAPI must be told of them."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
