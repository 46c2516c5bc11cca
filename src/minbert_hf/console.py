"""What the command line shows: messages, errors and the outcome of a run."""

import io
import json
import logging
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import transformers
import typer

from minbert_hf.model.errors import MinBertError, SharedError
from minbert_hf.model.kinds import Answer
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.serving.kinds import format_of

if TYPE_CHECKING:
    from minbert_hf.evaluation.record import RunRecord

logger = logging.getLogger("minbert_hf")


def new_app(description: str | None) -> typer.Typer:
    """A command line with plain output, whose help starts with `description`."""
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def run_app(app: typer.Typer, name: str, arguments: Sequence[str] | None = None) -> None:
    """Run the `app` of the program `name` on `arguments`. Our messages show, and a user's mistake ends in one line."""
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


@contextmanager
def reworded(replacements: Mapping[str, str]) -> Iterator[None]:
    """Make these `replacements` in any error, so that it names a command's flags. This is also a decorator."""
    try:
        yield
    except MinBertError as error:
        message = str(error)
        for words, replacement in replacements.items():
            message = message.replace(words, replacement)
        raise type(error)(message) from None


def is_main_process() -> bool:
    """Whether this is the only process, or the first of a launch."""
    return os.environ.get("RANK", "0") == "0"


def print_summaries(summaries: Mapping[str, Mapping[str, Any]]) -> None:
    """Print the `summaries` of `minbert evaluate`, which are by task, in words."""
    for name, summary in summaries.items():
        print(f"{name}: {_summary_in_words(summary)}" if len(summaries) > 1 else _summary_in_words(summary))


def _summary_in_words(summary: Mapping[str, Any]) -> str:
    numbers = {name: value for name, value in summary.items() if name != "seen" and not isinstance(value, dict)}
    scores = _listed(numbers, summary["intervals_95"])
    if "by_label" in summary:
        scores += "\n" + _table_by_label(summary["by_label"])
    if "seen" not in summary:
        return f"{scores}\nOnly a run's own folder can tell whether the model was trained on these rows."
    if not summary["seen"]:
        return f"{scores}\nThe run trained on none of these rows."
    return f"{scores}\nThe run trained on {summary['seen']:,} of these rows. The rest: {_listed(summary['unseen'])}"


def _table_by_label(by_label: Mapping[str, Mapping[str, float]]) -> str:
    width = max(map(len, ["label", *by_label]))
    lines = [f"  {'label':{width}}  precision  recall     f1  support"]
    for label, scores in by_label.items():
        numbers = "{precision:9.3f}  {recall:6.3f}  {f1:5.3f}  {support:7,}".format(**scores)
        lines.append(f"  {label:{width}}  {numbers}")
    return "\n".join(lines)


def print_outcome(record: RunRecord, folder: Path) -> None:
    """Show the scores in a finished run's `record`, the answers of the model in `folder`, and what to do next."""
    from minbert_hf.evaluation.caveats import caveat_for_run

    predictor = Predictor.from_pretrained(folder, device="cpu")
    recipe = Recipe.from_record(record.recipe)
    print(f"\nDev scores (overall {record.overall:.3f})")
    for name, result in record.results.items():
        print(f"  {name}: {_listed({'rows': result.rows, **result.metrics}, {result.metric: result.interval})}")
    if recipe.evaluation.folds:
        print("  These come from folds that had fewer rows. The saved model learnt from all, and tends to do better.")
    for note in filter(None, [recipe.notes, caveat_for_run(predictor.config, recipe)]):
        print(f"  {note}")
    with_examples = [task for task in predictor.tasks.values() if task.examples]
    if with_examples:
        print("\nExamples")
    for task in with_examples:
        for example, answer in zip(task.examples, predictor.predict(task.name, task.examples), strict=True):
            texts = " | ".join(example) if task.pair else example
            print(f"  {task.name}: {texts} -> {_answer_in_words(task, answer)}")
    print(f"\nThe model is in {folder}. Next, try a text or a file of your own:")
    print(f"  {_next_command(predictor.tasks[next(iter(record.results))], folder)}")


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # looked up each time, since the progress bar replaces it


def _listed(values: Mapping[str, float], intervals: Mapping[str, Sequence[float] | None] | None = None) -> str:
    shown = {name: f"{value:.3f}" if isinstance(value, float) else f"{value:,}" for name, value in values.items()}
    for name, interval in (intervals or {}).items():
        if interval:
            shown[name] += " (95%: {:.3f} to {:.3f})".format(*interval)
    return ", ".join(f"{name} {value}" for name, value in shown.items())


def _answer_in_words(task: Task, answer: Answer) -> str:
    if "problem" in answer:
        return f"no answer, as the text is {answer['problem']}"
    return format_of(task).in_words(answer)


def _next_command(task: Task, folder: Path) -> str:
    example = task.shown_examples()[0]
    row = {"text": example[0], "text_pair": example[1]} if task.pair else {"text": example}
    program = "minbert"
    # The user may have called us by a path into a virtual environment that is not active.
    if Path(sys.argv[0]).stem == "minbert" and not shutil.which("minbert"):
        program = sys.argv[0]
    command = shlex.join([program, "predict", str(folder), "-"])
    return f"echo {shlex.quote(json.dumps(row))} | {command}"
