"""Work on many rows, one chunk at a time: on all cores, and with a progress bar."""

import gc
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Literal

from joblib import Parallel, cpu_count, delayed
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from minbert_hf.data.rows import CHUNK_ROWS, in_chunks
from minbert_hf.model.texts import Row

logger = logging.getLogger(__name__)

MANY_ROWS = 100_000  # for fewer, neither workers nor a bar are worth their start
MOST_THREADS = 4  # for a function that uses all cores itself, and only overlaps its Python with that
SECONDS_BETWEEN_LINES = 30


def map_chunks[T](
    function: Callable[[Sequence[Row]], T], rows: Sequence[Row], activity: str, workers: Literal["processes", "threads"]
) -> Iterator[T]:
    """What `function` gives for each chunk of `rows`, in order. `activity` names the work of these `workers`."""
    if len(rows) < MANY_ROWS:
        return map(function, in_chunks(rows))
    count = cpu_count() if workers == "processes" else min(cpu_count(), MOST_THREADS)
    parallel = Parallel(count, prefer=workers, return_as="generator", batch_size=1)
    return with_progress(parallel(map(delayed(function), in_chunks(rows))), activity, len(rows))


def with_progress[T](chunks: Iterable[T], activity: str, rows: int | None = None) -> Iterator[T]:
    """The `chunks` of so many `rows`. If they are many, a terminal shows a bar for this `activity`, and a log lines."""
    console = Console(stderr=True)
    columns = TextColumn(activity, markup=False), BarColumn(), TextColumn("{task.completed:,} rows")
    bar = Progress(*columns, console=console, transient=True)
    task = bar.add_task("", total=rows)
    last_line_time = time.monotonic()
    with _without_full_collections(), ExitStack() as stack:
        for number, chunk in enumerate(chunks):
            done = number * CHUNK_ROWS
            bar.update(task, completed=done)
            if console.is_terminal and done >= MANY_ROWS and not bar.live.is_started:
                stack.enter_context(bar)
            if not console.is_terminal and time.monotonic() - last_line_time > SECONDS_BETWEEN_LINES:
                last_line_time = time.monotonic()
                logger.info(f"{activity}: {done:,} rows so far.")
            yield chunk
            gc.collect(generation=0)


@contextmanager
def _without_full_collections() -> Iterator[None]:
    """Each chunk's many tuples would make Python search all of torch's objects for cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
