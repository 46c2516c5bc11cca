"""The stock pipeline behind LitServe, with batching: `python litserve_peer.py FOLDER PORT`."""

import sys
from typing import Any

import litserve

BATCH = 32
BATCH_SECONDS = 0.01  # for which it waits to fill one


class Classifier(litserve.LitAPI):
    def setup(self, device: str) -> None:
        from transformers import pipeline

        self.pipe = pipeline("text-classification", model=sys.argv[1], device=device)

    def decode_request(self, request: dict[str, Any]) -> str:
        return request["inputs"]

    def predict(self, texts: list[str]) -> list[dict[str, Any]]:
        return self.pipe(texts, batch_size=BATCH, truncation=True)

    def encode_response(self, answer: dict[str, Any]) -> list[dict[str, Any]]:
        return [answer]


if __name__ == "__main__":
    server = litserve.LitServer(Classifier(max_batch_size=BATCH, batch_timeout=BATCH_SECONDS), accelerator="cpu")
    server.run("127.0.0.1", int(sys.argv[2]), log_level="warning", generate_client_file=False)
