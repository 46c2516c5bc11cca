"""A Gradio page. It has a tab for single texts and one for pairs, and each answers all its tasks from one pass."""

import html
import socket
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.components import Component

from minbert_hf.evaluation.record import TaskResult, read_scored_record
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.serving.demo.uploads import UploadPanel
from minbert_hf.serving.demo.views import description, notice, views_of

HOST = "127.0.0.1"
MAX_UPLOAD = "100mb"


def serve_page(model: str, device: str | None, port: int | None, open_browser: bool) -> None:
    """Serve the page for a `model` on a `device`, on a loopback `port`, until interrupted.

    Uploads and results are deleted with the page. With `open_browser`, it is also opened.
    """
    try:
        socket.create_server((HOST, port or 0)).close()
    except OSError as error:
        raise MinBertError(f"Cannot use port {port}: {error.strerror}. Choose another `port`.") from None
    predictor = Predictor.from_pretrained(model, device)
    record = read_scored_record(model)
    name = Path(model).resolve().name if Path(model).is_dir() else model
    with tempfile.TemporaryDirectory() as folder:
        build_page(predictor, name, record.results if record else {}, Path(folder)).launch(
            server_name=HOST,
            server_port=port,
            share=False,
            inbrowser=open_browser,
            max_file_size=MAX_UPLOAD,
            footer_links=[],
            ssr_mode=False,
            # The default theme fetches its fonts from Google.
            theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]),
        )


def build_page(predictor: Predictor, name: str, results: Mapping[str, TaskResult], folder: Path) -> gr.Blocks:
    """The page for a `predictor` of this `name` and with these `results`. Answers to uploads go into `folder`."""
    predictor.task()  # a bare encoder has nothing to show
    with gr.Blocks(title="minBERT", analytics_enabled=False, delete_cache=(3600, 3600)) as page:
        gr.HTML(f"<h1>{html.escape(name)}</h1>", padding=False)
        for pair in dict.fromkeys(task.pair for task in predictor.tasks.values()):
            tasks = predictor.tasks_that_take(pair)
            with gr.Tab("Two texts" if pair else "One text"):
                gr.HTML("".join(description(task, results.get(task.name)) for task in tasks), padding=False)
                _single_input(predictor, tasks)
                UploadPanel(predictor, tasks, folder)
    return page


def _single_input(predictor: Predictor, tasks: list[Task]) -> None:
    def answer(*entries: str | None) -> dict[Component, Any]:
        texts = tuple(entry or "" for entry in entries)
        no_answer = dict.fromkeys(outputs)
        try:
            (answers,) = predictor.predict_all([texts], [task.name for task in tasks])
        except MinBertError as error:
            return no_answer | {message: notice(str(error))}
        if problem := answers[tasks[0].name].get("problem"):
            return no_answer | {message: notice(f"There is no answer, as a text is {problem}.")}
        shown: dict[Component, Any] = {component: show(answers[name], texts[0]) for name, component, show in views}
        cut = ", ".join(name for name, one in answers.items() if "truncated" in one)
        warning = f"The input is too long, so only {predictor.max_tokens} tokens of it were read for: {cut}."
        return shown | {message: notice(warning) if cut else ""}

    pair = tasks[0].pair
    with gr.Row():
        with gr.Column():
            boxes = [gr.Textbox(label=label) for label in (["First text", "Second text"] if pair else ["Text"])]
            button = gr.Button("Predict", variant="primary")
            message = gr.HTML(padding=False)
            examples_area = gr.Column()
        with gr.Column():
            views = [(task.name, *view) for task in tasks for view in views_of(task)]

    outputs = [message, *(component for _, component, _ in views)]
    stated = [example for task in tasks for example in task.examples] or tasks[0].shown_examples()
    rows = dict.fromkeys(tuple(example) if pair else (example,) for example in stated)
    with examples_area:
        gr.Examples([list(row) for row in rows], boxes, outputs, answer, cache_examples=False, run_on_click=True)
    gr.on([button.click, *(box.submit for box in boxes)], answer, boxes, outputs, trigger_mode="always_last")
