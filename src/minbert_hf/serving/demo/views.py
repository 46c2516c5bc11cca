"""What the page shows of a task and of its answers."""

import html
from collections.abc import Callable
from typing import Any, assert_never

import gradio as gr
from gradio.components import Component

from minbert_hf.evaluation.record import TaskResult
from minbert_hf.model.kinds import Answer, Classification, Multilabel, Regression, Spans
from minbert_hf.model.tasks import Task
from minbert_hf.serving.kinds import format_of

SHOWN_CLASSES = 5

type View = tuple[Component, Callable[[Answer, str], Any]]  # with what it shows of an answer and its first text


def notice(message: str) -> str:
    """HTML for a `message` that stays on the page."""
    style = "padding: 0.75em; border: 1px solid var(--color-accent); border-radius: 6px; overflow-wrap: anywhere"
    return f'<p role="alert" style="{style}">{html.escape(message)}</p>'


def description(task: Task, result: TaskResult | None) -> str:
    """HTML that says what the answer of a `task` means, and how good it was by the run's `result`."""
    words = f"{_meaning(task)}."
    if result:
        words += f" On {result.rows:,} rows that it had not seen, its {result.metric} is {result.score:.3f}."
    return f"<p><strong>{html.escape(task.name)}</strong>: {html.escape(words)}</p>"


def _meaning(task: Task) -> str:
    match task.output:
        case Classification():
            return f"one of {task.output.size:,} classes, with the probability of each"
        case Multilabel():
            return f"any number of {task.output.size:,} labels, with the probability that each applies"
        case Regression(low, high):
            return f"a score from {low:g} (lowest) to {high:g} (highest), on the scale of its training labels"
        case Spans():
            return "the parts of the text that it finds, each with its type"
        case _:
            assert_never(task.output)


def views_of(task: Task) -> list[View]:
    """The components for this kind of task."""
    match task.output:
        case Classification():
            bars = gr.Label(label=task.name, num_top_classes=SHOWN_CLASSES)
            return [(bars, lambda answer, text: answer["probabilities"])]
        case Multilabel():
            chosen = gr.Textbox(label=task.name, interactive=False)
            bars = gr.Label(show_label=False, show_heading=False, num_top_classes=SHOWN_CLASSES)
            return [
                (chosen, lambda answer, text: format_of(task).in_words(answer)),
                (bars, lambda answer, text: answer["probabilities"]),
            ]
        case Regression(low, high):
            number = gr.Number(label=f"{task.name} ({low:g} to {high:g})", interactive=False)
            return [(number, lambda answer, text: round(answer["score"], 2))]
        case Spans():
            return [(gr.HighlightedText(label=task.name), _highlighted)]
        case _:
            assert_never(task.output)


def _highlighted(answer: Answer, text: str) -> list[tuple[str, str | None]]:
    """All of `text` in pieces, each with the label of its span."""
    pieces: list[tuple[str, str | None]] = []
    position = 0
    for span in answer["spans"]:
        pieces += [(text[position : span["start"]], None), (span["text"], span["label"])]
        position = span["end"]
    return [piece for piece in (*pieces, (text[position:], None)) if piece[0]]
