"""Merge the batches of concurrent requests.

Each request runs in a thread of its own, on an ordinary `Predictor`. That cuts its work into batches, and hands them
here one at a time. One worker computes all that are waiting in one pass, and waits for nothing else. So a lone request
starts at once, and a long one goes to the back of the queue after each of its batches.

Under a heavy load, a backend that can do so gets a pass for each of its threads. Then no thread waits for another.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from minbert_hf.model.backends import Backend
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.pooling import Pooling
from minbert_hf.model.sequences import Sequences
from minbert_hf.model.tasks import Task

# For some texts and the names of some results: each of these, with a row for each text or for each token.
type Compute = Callable[[Sequences, list[Any]], list[Tensor]]

TOKENS_FOR_A_THREAD = 128  # in a smaller pass, reading the weights takes longer than using them

# Of the request in this thread. It is set once the client has gone.
client_has_left: ContextVar[threading.Event] = ContextVar("client_has_left")


class Abandoned(Exception):
    """No one waits for this request's answer any more."""


@dataclass(eq=False)
class Piece:
    """One batch of one request. Pieces with the same `compute` can share a pass."""

    compute: Compute
    texts: Sequences
    wanted: dict[str, Pooling]  # by the name of each result
    results: Future[list[Tensor]] = field(default_factory=Future)


class MergingBackend(Backend):
    """Lets many threads share an `inner` backend. `on_pass` is told each pass's number of requests and of tokens."""

    def __init__(self, inner: Backend, on_pass: Callable[[int, int], None]) -> None:
        super().__init__(inner.config, inner.batch_tokens)
        self.inner = inner
        self.on_pass = on_pass
        self._tasks = inner.config.all_tasks()
        self._waiting: deque[Piece] = deque()
        self._has_work = threading.Condition()
        self._running: list[Piece] = []
        self._are_all_threads_taken = False  # by one pass
        for _ in range(inner.threads):
            threading.Thread(target=self._work, name="minbert-model", daemon=True).start()

    def torch_model(self, purpose: str) -> MinBertForMultitask:
        return self.inner.torch_model(purpose)

    def batch_logits(self, tasks: Sequence[Task], rows: Sequences) -> list[Tensor]:
        return self._submit(Piece(self._logits, rows, {task.name: task.pooling for task in tasks}))

    def batch_vectors(self, texts: Sequences, poolings: Sequence[Pooling]) -> list[Tensor]:
        return self._submit(Piece(self.inner.vectors, texts, {pooling: pooling for pooling in poolings}))

    def head_logits(self, task: Task, vectors: Tensor) -> Tensor:
        return self.inner.head_logits(task, vectors)

    def embeddings(self, texts: Sequences) -> Tensor:
        def compute(batch: Sequences) -> list[Tensor]:
            return self._submit(Piece(self._embeddings, batch, {"embeddings": "mean"}))

        (vectors,) = self.in_batches(texts, compute, [("mean", self.config.embedding_size)])
        return vectors

    def _logits(self, texts: Sequences, names: list[str]) -> list[Tensor]:
        return list(self.inner.joint_logits([self._tasks[name] for name in names], texts).values())

    def _embeddings(self, texts: Sequences, names: list[str]) -> list[Tensor]:
        return [self.inner.embeddings(texts)]

    def _submit(self, piece: Piece) -> list[Tensor]:
        if (has_left := client_has_left.get(None)) and has_left.is_set():
            raise Abandoned
        with self._has_work:
            self._waiting.append(piece)
            self._has_work.notify()
        return piece.results.result()

    def _work(self) -> None:
        while True:
            with self._has_work:
                self._has_work.wait_for(self._may_start)
                share = self._share_of_a_thread()
                pieces = self._next_pieces(min(share or self.batch_tokens, self.batch_tokens))
                self._running += pieces
                self._are_all_threads_taken = share is None
                self._has_work.notify()
            with self.inner.on_one_thread() if share else nullcontext():
                self._answer(pieces)
            with self._has_work:
                self._running = [piece for piece in self._running if piece not in pieces]
                self._are_all_threads_taken = False

    def _may_start(self) -> bool:
        if not self._waiting or self._are_all_threads_taken:
            return False
        return not self._running or self._share_of_a_thread() is not None

    def _share_of_a_thread(self) -> int | None:
        """The tokens for each thread, if the load is enough for all of them."""
        pieces = [*self._running, *self._waiting]
        if not 1 < self.inner.threads <= len(pieces):
            return None
        share = sum(len(piece.texts.ids) for piece in pieces) // self.inner.threads
        return share if share >= TOKENS_FOR_A_THREAD else None

    def _next_pieces(self, most_tokens: int) -> list[Piece]:
        """Take the oldest piece, and all that can share its pass within `most_tokens`."""
        taken = [self._waiting.popleft()]
        tokens = len(taken[0].texts.ids)
        for _ in range(len(self._waiting)):
            piece = self._waiting.popleft()
            if piece.compute == taken[0].compute and tokens + len(piece.texts.ids) <= most_tokens:
                taken.append(piece)
                tokens += len(piece.texts.ids)
            else:
                self._waiting.append(piece)
        return taken

    def _answer(self, pieces: list[Piece]) -> None:
        try:
            answers = self._in_one_pass(pieces)
        except Exception as error:
            if len(pieces) == 1:
                pieces[0].results.set_exception(error)
            else:  # only the piece that is at fault may fail
                for piece in pieces:
                    self._answer([piece])
        else:
            for piece, results in zip(pieces, answers, strict=True):
                piece.results.set_result(results)

    def _in_one_pass(self, pieces: list[Piece]) -> list[list[Tensor]]:
        texts = Sequences.concatenate([piece.texts for piece in pieces])
        wanted = {name: pooling for piece in pieces for name, pooling in piece.wanted.items()}
        results = pieces[0].compute(texts, list(wanted))
        self.on_pass(len(pieces), len(texts.ids))
        by_text = [len(piece.texts) for piece in pieces]
        by_token = [len(piece.texts.ids) for piece in pieces]
        parts = {
            name: result.split(by_token if pooling == "tokens" else by_text)
            for (name, pooling), result in zip(wanted.items(), results, strict=True)
        }
        return [[parts[name][index] for name in piece.wanted] for index, piece in enumerate(pieces)]
