"""The progress bar; where standard error is not a terminal, a line now and then."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from minbert_hf.training.state import State

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 30


@contextmanager
def without_notices() -> Iterator[None]:
    """For work that would only repeat what has been said of the same rows."""
    package = logging.getLogger("minbert_hf")
    level = package.level
    package.setLevel(max(level, logging.ERROR))
    try:
        yield
    finally:
        package.setLevel(level)


class ProgressReport:
    """A context that reports on a run of so many `steps`, if it is `shown` in this process."""

    def __init__(self, steps: int, shown: bool) -> None:
        self.steps = steps
        self.shown = shown
        self.last_line_time = time.monotonic()
        console = Console(stderr=True)
        columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
        self.bar = Progress(*columns, console=console, disable=not (shown and console.is_terminal), transient=True)
        self.task = self.bar.add_task("", total=steps)

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def update(self, state: State) -> None:
        """Show where the run stands, by its `state`."""
        left = timedelta(seconds=round(state.seconds / state.step * (self.steps - state.step)))
        status = f"{state.tokens / state.seconds:,.0f} tokens/s, {left} left"
        self.bar.update(self.task, completed=state.step, description=status)
        if self.shown and self.bar.disable and time.monotonic() - self.last_line_time > SECONDS_BETWEEN_LINES:
            self.last_line_time = time.monotonic()
            logger.info(f"Step {state.step:,}/{self.steps:,}: {status}")
