"""`minbert serve`, over real connections on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import httpx
import numpy as np
import openai
import pytest
import uvicorn
from support import tickets, tiny

from minbert_hf import Predictor, export
from minbert_hf.model.endpoint import Endpoint
from minbert_hf.serving.http import intake, merging
from minbert_hf.serving.http.access import Access
from minbert_hf.serving.http.merging import MergingBackend
from minbert_hf.serving.http.server import build_app, reserve_port

SECRET = "my private cat"
LONG_TEXT = " ".join(f"cat {number}" for number in range(3000))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def serving(predictor, max_requests=64, **access):
    with reserve_port("127.0.0.1", 0) as reserved:
        reserved.listen()
        server = uvicorn.Server(uvicorn.Config(build_app(predictor, Access(**access), max_requests), log_config=None))
        thread = threading.Thread(target=server.run, args=([reserved],))
        thread.start()
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{reserved.getsockname()[1]}", timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


class Gate:
    """Holds the encoder's passes until it is opened, and notes the tasks and the texts of each."""

    def __init__(self, predictor, monkeypatch):
        self.passes, self.open, compute = [], threading.Event(), predictor.backend.joint_logits

        def held(tasks, texts):
            self.passes.append(({task.name for task in tasks}, len(texts)))
            assert self.open.wait(30)
            return compute(tasks, texts)

        monkeypatch.setattr(predictor.backend, "joint_logits", held)


@pytest.fixture
def predictor(ticket_models):
    return Predictor.from_pretrained(ticket_models["bert"])


@pytest.fixture
def waiting(monkeypatch):
    """Gives the number of pieces in the queue of the last server that was built."""
    built, start = [], MergingBackend.__init__
    monkeypatch.setattr(MergingBackend, "__init__", lambda self, *a: built.append(self) or start(self, *a))
    return lambda: len(built[-1]._waiting)


def ask(client, inputs, **parameters):
    return client.post("/predict", json={"inputs": inputs, "parameters": parameters})


def metric(client, name):
    return sum(float(line.split()[-1]) for line in client.get("/metrics").text.splitlines() if line.startswith(name))


def requests_for(predictor):
    requests = [{"inputs": tickets.TEXTS, "parameters": {"tasks": "all"}}, {"inputs": [], "parameters": {}}]
    requests += [{"inputs": tiny.TEXTS, "parameters": {"embed": True, "normalize": flag}} for flag in (False, True)]
    requests.append({"inputs": {"source_sentence": "cat", "sentences": ["dog", ""]}})
    for name, task in predictor.tasks.items():
        requests += [
            {"inputs": [one], "parameters": {"task": name, "top_k": 1 + number % 2}}
            for number, one in enumerate(tiny.inputs_for(task))
        ]
    return json.loads(json.dumps(requests))


@pytest.mark.parametrize("kind", ["tickets", "siamese", "onnx"])
def test_concurrent_requests_get_the_handlers_answers(models, ticket_models, tmp_path, kind, monkeypatch):
    monkeypatch.setattr(merging, "TOKENS_FOR_A_THREAD", 10)
    folder = ticket_models["bert"] if kind == "tickets" else models["siamese"]
    predictor = Predictor.from_pretrained(export(folder, tmp_path, "onnx")[0] if kind == "onnx" else folder)
    requests = requests_for(predictor) * 3
    expected = [Endpoint(predictor)(request) for request in requests]
    with serving(predictor) as client, ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda request: client.post("/predict", json=request).json(), requests))
    assert answers == tickets.rounded(expected)


def test_waiting_requests_share_a_pass_across_tasks_and_a_lone_one_starts_at_once(predictor, monkeypatch, waiting):
    gate = Gate(predictor, monkeypatch)
    with serving(predictor) as client, ThreadPoolExecutor(8) as pool:
        first = pool.submit(ask, client, "okay", task="mood")
        wait_until(lambda: gate.passes)
        others = [pool.submit(ask, client, f"cat {task}", task=task) for task in tickets.TASKS]
        wait_until(lambda: waiting() == 4)
        assert ask(client, [3], task="mood").status_code == 400
        gate.open.set()
        assert {future.result().status_code for future in (first, *others)} == {200}
        assert gate.passes == [({"mood"}, 1), (set(tickets.TASKS), 4)]
        assert metric(client, "minbert_pass_requests_sum") == 5


def test_under_a_heavy_load_each_thread_gets_a_pass_of_its_own(predictor, monkeypatch, waiting):
    gate, on_their_own = Gate(predictor, monkeypatch), []
    monkeypatch.setattr(predictor.backend, "threads", 2)
    monkeypatch.setattr(predictor.backend, "on_one_thread", lambda: on_their_own.append(1) or nullcontext())
    monkeypatch.setattr(merging, "TOKENS_FOR_A_THREAD", 5)
    with serving(predictor) as client, ThreadPoolExecutor(9) as pool:
        first = pool.submit(ask, client, "okay", task="mood")
        wait_until(lambda: gate.passes)
        others = [pool.submit(ask, client, "cat", task="mood") for _ in range(8)]
        wait_until(lambda: waiting() == 8)
        assert (len(gate.passes), on_their_own) == (1, [])
        first_gate, gate.open = gate.open, threading.Event()
        first_gate.set()
        wait_until(lambda: len(gate.passes) == 3)
        gate.open.set()
        assert {future.result().status_code for future in (first, *others)} == {200}
    assert ([texts for _, texts in gate.passes], len(on_their_own)) == ([1, 4, 4], 2)


def test_a_long_request_lets_a_short_one_in_after_one_batch(predictor, monkeypatch, waiting):
    gate = Gate(predictor, monkeypatch)
    with serving(predictor) as client, ThreadPoolExecutor(2) as pool:
        long = pool.submit(ask, client, LONG_TEXT, task="mood")
        wait_until(lambda: gate.passes)
        short = pool.submit(ask, client, "okay", task="size")
        wait_until(waiting)
        gate.open.set()
        assert long.result().status_code == short.result().status_code == 200
    assert "size" in gate.passes[1][0]
    assert len(gate.passes) > 10


def test_a_failure_harms_no_other_request_and_logs_no_text(predictor, monkeypatch, waiting, caplog):
    compute = predictor.backend.joint_logits

    def failing(tasks, texts):
        if any(task.name == "size" for task in tasks):
            raise RuntimeError(SECRET)
        return compute(tasks, texts)

    monkeypatch.setattr(predictor.backend, "joint_logits", failing)
    gate = Gate(predictor, monkeypatch)
    with serving(predictor) as client, ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(ask, client, SECRET, task="mood")]
        wait_until(lambda: gate.passes)
        futures += [pool.submit(ask, client, SECRET, task=task) for task in ("size", "topics")]
        wait_until(lambda: waiting() == 2)
        gate.open.set()
        assert [future.result().status_code for future in futures] == [200, 500, 200]
    assert "RuntimeError" in caplog.text
    assert SECRET not in caplog.text


def test_a_full_queue_is_refused_at_once_and_a_client_that_leaves_frees_its_place(predictor, monkeypatch):
    gate = Gate(predictor, monkeypatch)
    body = json.dumps({"inputs": LONG_TEXT}).encode()
    with serving(predictor, max_requests=1) as client:
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
            connection.sendall(
                b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body) + body
            )
            wait_until(lambda: gate.passes)
            refused = ask(client, "okay")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert client.get("/health").json() == {"status": "ok"}
        gate.open.set()
        wait_until(lambda: metric(client, "minbert_requests_in_progress") == 0)
        assert len(gate.passes) < 5
        assert ask(client, "okay").status_code == 200


def test_bad_requests_get_their_cause(predictor, monkeypatch):
    monkeypatch.setattr(intake, "MAX_BODY_BYTES", 300_000)
    cases = [
        ("/predict", b"", 400, "not JSON"),
        ("/predict", b"\xff{", 400, "not JSON"),
        ("/predict", b"[" * 200_000, 400, "not JSON"),
        ("/predict", b"[1]", 400, '"inputs"'),
        ("/predict", b'{"inputs": "\\ud800"}', 400, "surrogate"),
        ("/predict", b'{"inputs": "a", "parameters": {"task": "\\ud800"}}', 400, "no task"),
        ("/predict", b'{"inputs": "a", "parameters": {"task": "mod"}}', 400, "Did you mean 'mood'"),
        ("/predict", b'{"inputs": "a", "parameters": {"tasks": [[]]}}', 400, "list of one or more names"),
        ("/predict", b'{"inputs": "a", "parameters": {"top_k": -1}}', 400, "top_k"),
        ("/predict", b'{"inputs": [{"text": null}]}', 400, "input 0"),
        ("/predict", b'{"inputs": {"source_sentence": 1, "sentences": []}}', 400, "input 0"),
        ("/predict", b" " * 300_001, 413, "300,000 bytes"),
        ("/predict", iter([b" " * 200_000] * 2), 413, "300,000 bytes"),
        ("/v1/embeddings", b'{"input": [[1, 2]]}', 400, "not token ids"),
        ("/v1/embeddings", b'{"input": ["a", ""]}', 400, "Input 1 is empty"),
        ("/v1/embeddings", b'{"input": "a", "dimensions": 3}', 400, "16 numbers"),
        ("/v1/embeddings", b'{"input": "a", "encoding_format": "hex"}', 400, "encoding_format"),
        ("/v1/embeddings", b'{"input": "a", "model": "\\ud800"}', 400, "model"),
        ("/v1/embeddings", b"3", 400, '"input"'),
    ]
    with serving(predictor) as client:
        for route, body, status, cause in cases:
            response = client.post(route, content=body)
            assert response.status_code == status, (cause, response.text)
            assert cause in response.json()["error"]["message"]
        assert metric(client, 'minbert_requests_total{route="/predict",status="413"}') == 2


def test_openais_client(predictor):
    texts = ["a lovely film", "okay"]
    with serving(predictor, api_key="sesame") as client:
        api = openai.OpenAI(base_url=f"{client.base_url}/v1", api_key="sesame", max_retries=0)
        for options in ({}, {"encoding_format": "float"}):
            answer = api.embeddings.create(model="any", input=texts, **options)
            np.testing.assert_allclose([one.embedding for one in answer.data], predictor.embed(texts, True), atol=1e-6)
        assert (answer.model, answer.usage.total_tokens) == ("any", 8)
        with pytest.raises(openai.AuthenticationError, match="Bearer KEY"):
            api.with_options(api_key="wrong").embeddings.create(model="any", input="a")


def test_a_key_guards_all_but_the_health_and_the_description(predictor):
    with serving(predictor, api_key="sesame") as client:
        assert {client.get(route).status_code for route in ("/health", "/docs", "/openapi.json")} == {200}
        assert ask(client, "okay").status_code == client.get("/metrics").status_code == 401
        assert client.get("/metrics", headers={"Authorization": b"Bearer \xe9"}).status_code == 401
        client.headers["Authorization"] = "Bearer sesame"
        example = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]["content"]
        assert list(client.post("/", json=example["application/json"]["schema"]["example"]).json()[0]) == tickets.TASKS


@pytest.mark.parametrize(("behind_gateway", "status"), [(False, 403), (True, 200)])
def test_without_a_key_only_localhost_may_be_named(predictor, behind_gateway, status):
    with serving(predictor, behind_gateway=behind_gateway) as client:
        assert client.post("/predict", json={"inputs": "a"}, headers={"Host": "shop.example"}).status_code == status


def test_the_command_refuses_an_open_address_and_a_busy_port(minbert, model, monkeypatch):
    monkeypatch.setenv("MINBERT_API_KEY", "")
    assert "MINBERT_API_KEY, or pass --behind-gateway" in minbert("serve", model, "--host", "0.0.0.0").err
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "Cannot listen on port" in minbert("serve", model, "--port", busy.getsockname()[1]).err


def test_sigterm_finishes_what_was_accepted(ticket_models):
    arguments = ["serve", str(ticket_models["bert"]), "--port", "0", "--dtype", "bfloat16"]
    command = [sys.executable, "-c", "from minbert_hf.cli import main; main()", *arguments]
    environment = os.environ | {"MINBERT_API_KEY": ""}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            url = next(line for line in server.stderr if "Serving on" in line).split()[2].rstrip(".")
            with httpx.Client(base_url=url, timeout=60) as client, ThreadPoolExecutor(1) as pool:
                accepted = pool.submit(ask, client, [f"{SECRET} {LONG_TEXT} {number}" for number in range(5)])
                wait_until(lambda: metric(client, "minbert_requests_in_progress") or accepted.done())
                server.send_signal(signal.SIGTERM)
                assert len(accepted.result().json()) == 5
            assert server.wait(30) in (0, -signal.SIGTERM)
            assert SECRET not in server.stderr.read()
        finally:
            server.kill()
