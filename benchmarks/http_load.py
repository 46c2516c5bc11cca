"""`minbert serve` on loopback: under steady load against LitServe, and under a mix of good and bad requests."""

import asyncio
import json
import os
import random
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from urllib.request import urlopen

import aiohttp
import numpy as np
import psutil
from harness import Setting, apart, seconds_of, table

from minbert_hf import Predictor

CLIENTS = 32
SOAK_CLIENTS = 48
SOAK_QUEUE = 32  # so that the clients overload it
START_SECONDS = 300
PEER = Path(__file__).with_name("litserve_peer.py")


@contextmanager
def running(*arguments: object) -> Iterator[tuple[int, psutil.Process]]:
    """A Python process with these arguments and a free port as the last, once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, *map(str, arguments), str(port)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"MINBERT_API_KEY": ""})
    try:
        deadline = time.monotonic() + START_SECONDS
        while not is_healthy(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The server did not start: {command}")
            time.sleep(0.2)
        yield port, process
    finally:
        for one in [*process.children(recursive=True), process] if process.poll() is None else []:
            one.kill()
        process.wait()


def is_healthy(port: int) -> bool:
    with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
        return True
    return False


def our_server(folder: Path, *options: object) -> tuple[object, ...]:
    return "-c", "from minbert_hf.cli import main; main()", "serve", folder, "--device", "cpu", *options, "--port"


async def steady_load(port: int, texts: list[str], seconds: float, parameters: dict[str, str]) -> list[float]:
    """Requests a second, the 99th percentile in milliseconds, and this process's share of all cores in percent."""
    bodies = cycle(json.dumps({"inputs": text, "parameters": parameters}).encode() for text in texts)
    latencies: list[float] = []

    async def client(session: aiohttp.ClientSession, end: float) -> None:
        while (start := time.perf_counter()) < end:
            async with session.post("/predict", data=next(bodies)) as response:
                await response.read()
            latencies.append(time.perf_counter() - start)

    headers = {"Content-Type": "application/json"}
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", headers=headers, raise_for_status=True) as session:
        for length in (seconds / 5, seconds):  # the first warms up
            latencies.clear()
            start, cpu_start = time.perf_counter(), time.process_time()
            await asyncio.gather(*(client(session, start + length) for _ in range(CLIENTS)))
    elapsed = time.perf_counter() - start
    share = (time.process_time() - cpu_start) / elapsed / (os.process_cpu_count() or 1)
    return [len(latencies) / elapsed, 1000 * float(np.percentile(latencies, 99)), 100 * share]


def batch_throughput(folder: Path, texts: list[str]) -> float:
    predictor = Predictor.from_pretrained(folder, "cpu")
    predictor.predict("text", texts[: len(texts) // 4])
    return len(texts) / seconds_of(lambda: predictor.predict("text", texts))


def compare(setting: Setting, texts: list[str], seconds: float, with_peer: bool = True) -> str:
    servers = {
        "minbert serve, float32": our_server(setting.folder / "model"),
        "minbert serve, int8": our_server(setting.folder / "int8"),
    }
    if with_peer:
        servers["LitServe and the stock pipeline, float32"] = (PEER, setting.folder / "stock/text")
    rows: list[list[str | float]] = []
    for name, arguments in servers.items():
        with running(*arguments) as (port, _):
            rows.append([name, *asyncio.run(steady_load(port, texts, seconds, {"task": "text"}))])
    rows.append(
        ["`Predictor` on all texts at once, int8", apart(batch_throughput, setting.folder / "int8", texts), "", ""]
    )
    return table([f"{CLIENTS} clients", "texts a second", "99th percentile, ms", "clients' share of the CPU, %"], rows)


def expected_scores(folder: Path, texts: list[str]) -> list[float]:
    return [one["probabilities"]["yes"] for one in Predictor.from_pretrained(folder, "cpu").predict("text", texts)]


async def mixed_load(port: int, expected: dict[str, float], seconds: float, outcomes: Counter[str]) -> None:
    texts, draw = list(expected), random.Random(0)
    bad_bodies = [b"{", b'{"inputs": [3]}', b'{"inputs": "a", "parameters": {"task": "x"}}', b"[" * 100_000]

    async def good(session: aiohttp.ClientSession, count: int) -> str:
        chosen = draw.sample(texts, count)
        async with session.post("/predict", json={"inputs": chosen, "parameters": {"task": "text"}}) as response:
            if response.status != 200:
                await asyncio.sleep(0.2)
                return f"status {response.status}"
            scores = [one["probabilities"]["yes"] for one in await response.json()]
        return "right" if np.allclose(scores, [expected[text] for text in chosen], atol=2e-3) else "wrong"

    async def bad(session: aiohttp.ClientSession) -> str:
        async with session.post("/predict", data=draw.choice(bad_bodies)) as response:
            return f"status {response.status}"

    async def dropped(length: int, body: bytes) -> str:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (length, body))
        await asyncio.sleep(0.05)
        writer.transport.abort()
        return "dropped"

    async def client(session: aiohttp.ClientSession, end: float) -> None:
        whole = json.dumps({"inputs": texts, "parameters": {"task": "text"}}).encode()
        kinds = [
            *[lambda: good(session, 1)] * 12,
            lambda: good(session, min(len(texts), 20)),
            *[lambda: bad(session)] * 2,
            lambda: dropped(len(whole), whole),
            lambda: dropped(len(whole), whole[:100]),
            lambda: dropped(10**9, whole),
        ]
        while time.monotonic() < end:
            outcomes[await draw.choice(kinds)()] += 1

    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
        end = time.monotonic() + seconds
        await asyncio.gather(*(client(session, end) for _ in range(SOAK_CLIENTS)))


def soak(folder: Path, texts: list[str], seconds: float) -> str:
    """Each answer is compared with that of `Predictor`. The server's memory is read after each fifth of the time."""
    expected = dict(zip(texts, apart(expected_scores, folder, texts), strict=True))
    outcomes = Counter({"right": 0, "wrong": 0, "status 500": 0})
    megabytes = []
    with running(*our_server(folder, "--max-requests", SOAK_QUEUE)) as (port, process):
        for _ in range(5):
            asyncio.run(mixed_load(port, expected, seconds / 5, outcomes))
            megabytes.append(f"{process.memory_info().rss / 1e6:,.0f}")
    counts = [[name, f"{count:,}"] for name, count in sorted(outcomes.items())]
    return table([f"{seconds:g} seconds of mixed load", "requests"], [*counts, ["memory, MB", ", ".join(megabytes)]])


def cold_start(setting: Setting, rounds: int) -> str:
    """Seconds from starting Python to the answers, by the ONNX card's own example and by the stock pipeline."""
    card = (setting.folder / "int8/README.md").read_text(encoding="utf-8")
    stock = "from transformers import pipeline; print(pipeline('text-classification', '.', device='cpu')('Good.'))"
    programs = {"int8": card.split("```python\n")[1].split("```")[0], "stock/text": stock}

    def seconds(folder: str) -> float:
        command = [sys.executable, "-c", programs[folder]]
        return seconds_of(lambda: subprocess.run(command, cwd=setting.folder / folder, check=True, capture_output=True))

    ours, theirs = np.median([list(map(seconds, programs)) for _ in range(rounds)], axis=0)
    rows = [["the ONNX card's example, int8", ours, ""], ["stock pipeline", theirs, f"{theirs / ours:.1f}"]]
    return table(["first answer", "seconds", "this / ours"], rows)
