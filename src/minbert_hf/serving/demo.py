"""A Gradio page. It has a tab for single texts and one for pairs, and each answers all its tasks from one pass."""

import html
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, assert_never

import gradio as gr
from gradio.components import Component

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.kinds import Answer, Classification, Multilabel, Regression, Spans
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.sections import Columns
from minbert_hf.serving.files import write_predictions
from minbert_hf.serving.input_rows import InputRows
from minbert_hf.serving.kinds import format_of
from minbert_hf.tables.files import open_table

MAX_UPLOAD = "100mb"
PREVIEW_ROWS = 20
SHOWN_CLASSES = 5

View = tuple[Component, Callable[[Answer, str], Any]]  # with what it shows of an answer and its first text


def serve(predictor: Predictor, port: int | None, open_browser: bool) -> None:
    """Serve the page on a loopback `port` until interrupted. Uploads and results are deleted with the page."""
    with tempfile.TemporaryDirectory() as folder:
        build_page(predictor, Path(folder)).launch(
            server_name="127.0.0.1",
            server_port=port,
            share=False,
            inbrowser=open_browser,
            max_file_size=MAX_UPLOAD,
            footer_links=[],
            ssr_mode=False,
            # The default theme fetches its fonts from Google.
            theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]),
        )


def build_page(predictor: Predictor, results_folder: Path) -> gr.Blocks:
    """The page for a `predictor`. The answers for uploads are written into `results_folder`."""
    predictor.task()  # a bare encoder has nothing to show
    with gr.Blocks(title="minBERT", analytics_enabled=False, delete_cache=(3600, 3600)) as page:
        gr.Markdown("# minBERT")
        for pair in dict.fromkeys(task.pair for task in predictor.tasks.values()):
            with gr.Tab("Two texts" if pair else "One text"):
                _single_input(predictor, predictor.tasks_that_take(pair))
                _file_input(predictor, predictor.tasks_that_take(pair), results_folder)
    return page


@contextmanager
def _errors_shown() -> Iterator[None]:
    try:
        yield
    except MinBertError as error:  # Gradio shows the message as HTML
        raise gr.Error(html.escape(str(error)), print_exception=False) from None


def _views(task: Task) -> list[View]:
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


def _single_input(predictor: Predictor, tasks: list[Task]) -> None:
    def answer(*entries: str | None) -> dict[Component, Any]:
        texts = tuple(entry or "" for entry in entries)
        with _errors_shown():
            (answers,) = predictor.predict_all([texts], [task.name for task in tasks])
        if problem := answers[tasks[0].name].get("problem"):
            raise gr.Error(f"There is no answer, as a text is {problem}.", print_exception=False)
        return {component: shown(answers[name], texts[0]) for name, component, shown in views}

    pair = tasks[0].pair
    with gr.Row():
        with gr.Column():
            boxes = [gr.Textbox(label=label) for label in (["First text", "Second text"] if pair else ["Text"])]
            button = gr.Button("Predict", variant="primary")
            examples_area = gr.Column()
        with gr.Column():
            views = [(task.name, *view) for task in tasks for view in _views(task)]

    outputs = [component for _, component, _ in views]
    stated = [example for task in tasks for example in task.examples] or tasks[0].shown_examples()
    rows = dict.fromkeys(tuple(example) if pair else (example,) for example in stated)
    with examples_area:
        gr.Examples([list(row) for row in rows], boxes, outputs, answer, cache_examples=False, run_on_click=True)
    gr.on([button.click, *(box.submit for box in boxes)], answer, boxes, outputs)


def _file_input(predictor: Predictor, tasks: list[Task], results_folder: Path) -> None:
    def answer(upload: str) -> tuple[gr.Dataframe, gr.File]:
        output = Path(tempfile.mkdtemp(dir=results_folder), "predictions.csv")
        with _errors_shown(), open_table(upload) as table:
            write_predictions(predictor, tasks, InputRows.check(table, Columns(), tasks[0].pair), output)
        with _errors_shown(), open_table(output) as table:
            rows = [list(cells) for _, cells in islice(table.records(), PREVIEW_ROWS)]
        preview = {"headers": table.columns, "data": rows}
        return gr.Dataframe(preview, visible=True), gr.File(str(output), visible=True)

    columns = "text and text_pair columns" if tasks[0].pair else "a text column"
    upload = gr.File(label=f"Or upload a table with {columns}", height=140)
    preview = gr.Dataframe(label=f"First {PREVIEW_ROWS} rows", datatype="str", interactive=False, visible=False)
    download = gr.File(label="All predictions", interactive=False, visible=False)
    upload.upload(answer, upload, [preview, download])
