"""A Gradio page with a tab for each task."""

import html
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, assert_never

import gradio as gr

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.kinds import Answer, Classification, Regression
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.sections import Columns
from minbert_hf.serving.files import write_predictions
from minbert_hf.serving.input_rows import InputRows
from minbert_hf.tables.files import open_table

MAX_UPLOAD = "100mb"
PREVIEW_ROWS = 20
SHOWN_CLASSES = 10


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
        for task in predictor.tasks.values():
            with gr.Tab(task.name):
                _single_input(predictor, task)
                _file_input(predictor, task, results_folder)
    return page


@contextmanager
def _errors_shown() -> Iterator[None]:
    try:
        yield
    except MinBertError as error:  # Gradio shows the message as HTML
        raise gr.Error(html.escape(str(error)), print_exception=False) from None


def _answer_view(task: Task) -> tuple[gr.Label | gr.Number, Callable[[Answer], Any]]:
    """The component for this kind of task, and what it shows of an answer."""
    match task.output:
        case Classification():
            label = gr.Label(label="Class probabilities", num_top_classes=SHOWN_CLASSES)
            return label, lambda answer: answer["probabilities"]
        case Regression(low, high):
            number = gr.Number(label=f"Score ({low:g} to {high:g})", interactive=False)
            return number, lambda answer: round(answer["score"], 2)
        case _:
            assert_never(task.output)


def _single_input(predictor: Predictor, task: Task) -> None:
    def answer(*texts: str | None) -> Any:
        with _errors_shown():
            (result,) = predictor.predict(task.name, [tuple(text or "" for text in texts)])
        if "problem" in result:
            raise gr.Error(f"There is no answer, as a text is {result['problem']}.", print_exception=False)
        return shown(result)

    with gr.Row():
        with gr.Column():
            labels = ["First text", "Second text"] if task.pair else ["Text"]
            boxes = [gr.Textbox(label=label) for label in labels]
            button = gr.Button("Predict", variant="primary")
        with gr.Column():
            output, shown = _answer_view(task)
    examples = [list(example) if task.pair else [example] for example in task.shown_examples()]
    gr.Examples(examples, boxes, output, answer, cache_examples=False, run_on_click=True)
    gr.on([button.click, *(box.submit for box in boxes)], answer, boxes, output)


def _file_input(predictor: Predictor, task: Task, results_folder: Path) -> None:
    def answer(upload: str) -> tuple[gr.Dataframe, gr.File]:
        output = Path(tempfile.mkdtemp(dir=results_folder), "predictions.csv")
        with _errors_shown(), open_table(upload) as table:
            write_predictions(predictor, task, InputRows.check(table, Columns(), task.pair), output)
        with _errors_shown(), open_table(output) as table:
            rows = [list(cells) for _, cells in islice(table.records(), PREVIEW_ROWS)]
        preview = {"headers": table.columns, "data": rows}
        return gr.Dataframe(preview, visible=True), gr.File(str(output), visible=True)

    columns = "text and text_pair columns" if task.pair else "a text column"
    upload = gr.File(label=f"Or upload a table with {columns}", height=140)
    preview = gr.Dataframe(label=f"First {PREVIEW_ROWS} rows", datatype="str", interactive=False, visible=False)
    download = gr.File(label="All predictions", interactive=False, visible=False)
    upload.upload(answer, upload, [preview, download])
