"""A Gradio page with a tab for each task."""

import html
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import gradio as gr

from minbert_hf.data.files import open_table
from minbert_hf.inference.files import InputRows, write_predictions
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.sections import Columns

MAX_UPLOAD = "100mb"
PREVIEW_ROWS = 20
SHOWN_CLASSES = 10


def serve(predictor: Predictor, port: int | None, open_browser: bool) -> None:
    """Serve on loopback until interrupted. Uploads and results are deleted with the page."""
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


def _single_input(predictor: Predictor, task: Task) -> None:
    def answer(*texts: str | None) -> Any:
        with _errors_shown():
            (result,) = predictor.predict(task.name, [tuple(text or "" for text in texts)])
        if "problem" in result:
            raise gr.Error(f"There is no answer, as a text is {result['problem']}.", print_exception=False)
        return result["probabilities"] if task.labels else round(result["score"], 2)

    with gr.Row():
        with gr.Column():
            boxes = [gr.Textbox(label=label) for label in (["First text", "Second text"] if task.pair else ["Text"])]
            button = gr.Button("Predict", variant="primary")
        with gr.Column():
            if task.range is None:
                output: gr.Label | gr.Number = gr.Label(label="Class probabilities", num_top_classes=SHOWN_CLASSES)
            else:
                output = gr.Number(label=f"Score ({task.range[0]:g} to {task.range[1]:g})", interactive=False)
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
