"""What the command line shows: messages, errors and the outcome of a run."""

import io
import json
import logging
import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import transformers
import typer

from minbert_hf.evaluation.caveats import reads_quora
from minbert_hf.model.errors import MinBertError, SharedError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.recipe import Recipe

if TYPE_CHECKING:
    from minbert_hf.evaluation.record import RunRecord

logger = logging.getLogger("minbert_hf")


def new_app(description: str | None) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # looked up each time, since the progress bar replaces it


def run_app(app: typer.Typer, name: str, arguments: Sequence[str] | None = None) -> None:
    """Show our messages, and end a user's mistake with one line."""
    logger.handlers = [_Messages()]
    logger.setLevel(logging.INFO if is_main_process() else logging.CRITICAL)
    logger.propagate = False
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(arguments, prog_name=name)
    except (MinBertError, OSError) as error:
        message = " ".join(str(error).split())
        if is_main_process():
            print(f"Error: {message}", file=sys.stderr)
        elif not isinstance(error, SharedError):
            print(f"Error on rank {os.environ['RANK']}: {message}", file=sys.stderr)
        sys.exit(1)


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def listed(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:{'.3f' if isinstance(value, float) else ','}}" for name, value in values.items())


def described(summary: Mapping[str, Any]) -> str:
    """The result of `minbert evaluate`, in words."""
    scores = listed({name: value for name, value in summary.items() if name not in ("seen", "unseen")})
    if "seen" not in summary:
        return f"{scores}\nOnly a run's own folder can tell whether the model was trained on these rows."
    if not summary["seen"]:
        return f"{scores}\nThe run trained on none of these rows."
    return f"{scores}\nThe run trained on {summary['seen']:,} of these rows. The rest: {listed(summary['unseen'])}"


def print_outcome(record: "RunRecord", folder: Path) -> None:
    predictor = Predictor.from_pretrained(folder, device="cpu")
    print(f"\nDev scores (overall {record.overall:.3f})")
    for name, result in record.results.items():
        print(f"  {name}: {listed({'rows': result.rows, **result.metrics})}")
    caveat = predictor.config.caveat if reads_quora(Recipe.from_record(record.recipe)) else None
    for note in filter(None, [record.recipe["notes"], caveat]):
        print(f"  {note}")
    if shown := [task for task in predictor.tasks.values() if task.examples]:
        print("\nExamples")
    for task in shown:
        for example, answer in zip(task.examples, predictor.predict(task.name, task.examples), strict=True):
            print(f"  {task.name}: {' | '.join(example) if task.pair else example} -> {_verdict(answer)}")
    print(f"\nThe model is in {folder}. Next, try a text or a file of your own:")
    print(f"  {_next_command(predictor.tasks[next(iter(record.results))], folder)}")


def _verdict(answer: Mapping[str, Any]) -> str:
    if "problem" in answer:
        return f"no answer, as the text is {answer['problem']}"
    if "label" in answer:
        return f"{answer['label']} ({answer['score']:.0%})"
    return f"{answer['score']:.1f}"


def _next_command(task: Task, folder: Path) -> str:
    example = task.shown_examples()[0]
    row = json.dumps({"text": example[0], "text_pair": example[1]} if task.pair else {"text": example})
    # The user may have called us by a path into a virtual environment that is not active.
    program = sys.argv[0] if Path(sys.argv[0]).stem == "minbert" and not shutil.which("minbert") else "minbert"
    return f"echo {shlex.quote(row)} | {shlex.join([program, 'predict', str(folder), '-', '--task', task.name])}"
