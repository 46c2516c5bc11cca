"""The part of the page that answers a whole table."""

import html
import mimetypes
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.components import Component

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.kinds import Answer
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.sections import Columns
from minbert_hf.serving.demo.views import notice
from minbert_hf.serving.files import write_predictions
from minbert_hf.serving.input_rows import InputRows
from minbert_hf.serving.kinds import format_of
from minbert_hf.tables.files import open_table

PREVIEW_ROWS = 20
PREVIEW_CHARACTERS = 300
ROWS_BETWEEN_REPORTS = 256
ENCODINGS = ["utf-8", "cp1252", "utf-16", "cp1250", "cp1251", "shift_jis", "gb18030"]
DEFAULT_CHOICES = ("utf-8", "", False, None, None)  # in the order of `Choices`
FORMATS = "This page takes CSV, TSV, JSON, JSON Lines, Parquet and .xlsx files, and plain text with one input a line."
# The library's errors name an option as a recipe has it. These are the page's controls for them.
CONTROLS = {
    "`columns.text_pair`": "“Second column”",
    "`columns.text`": "“Text column”",
    "`encoding`": "“Encoding”",
    "`sheet`": "“Sheet”",
    "`header: false`": "“No header row”",
}

type Updates = dict[Component, Any]


class Superseded(Exception):
    """The visitor has since chosen another file, or other settings."""


@dataclass
class Turn:
    """Counts one visitor's requests. Only the latest may show its result."""

    number: int = 0


@dataclass(frozen=True)
class Choices:
    """How to read an upload."""

    encoding: str
    sheet: str | None
    has_no_header: bool
    text: str | None
    text_pair: str | None


class UploadPanel:
    """Adds its components to the open page. The `predictor` answers these `tasks`, into files below `folder`."""

    def __init__(self, predictor: Predictor, tasks: list[Task], folder: Path) -> None:
        self.predictor = predictor
        self.tasks = tasks
        self.folder = folder
        pair = tasks[0].pair
        upload = gr.File(label="Or upload a table", height=140)
        self.message = gr.HTML(padding=False)
        with gr.Row(visible=False) as self.settings:
            self.text = gr.Dropdown([], label="Text column", allow_custom_value=True)
            self.text_pair = gr.Dropdown([], label="Second column", allow_custom_value=True, visible=pair)
            encoding = gr.Dropdown(ENCODINGS, value="utf-8", label="Encoding", allow_custom_value=True)
            sheet = gr.Textbox(label="Sheet", placeholder="of a workbook with several", max_lines=1)
            has_no_header = gr.Checkbox(label="No header row")
        self.download = gr.File(label="All predictions", interactive=False, visible=False)
        self.preview = gr.HTML(padding=False)

        turn = gr.State(Turn())
        choices = [encoding, sheet, has_no_header, self.text, self.text_pair]
        outputs: list[Any] = [self.message, self.settings, self.text, self.text_pair, self.download, self.preview]
        # A request must start while an earlier one still runs, in order to end it.
        options: dict[str, Any] = {"trigger_mode": "multiple", "concurrency_limit": None}
        options["show_progress_on"] = self.message
        gr.on([upload.upload, upload.clear], self.answer_new_file, [turn, upload], [*outputs, *choices[:3]], **options)
        changes = [encoding.input, sheet.submit, has_no_header.input, self.text.input, self.text_pair.input]
        gr.on(changes, self.answer, [turn, upload, *choices], outputs, **options)
        self.defaults: Updates = dict(zip(choices, DEFAULT_CHOICES, strict=True))

    def answer_new_file(self, turn: Turn, upload: str | None, progress: gr.Progress = gr.Progress()) -> Iterator[Any]:  # noqa: B008
        """As `answer`, without the choices that were made for the file before."""
        answers = self.answer(turn, upload, *DEFAULT_CHOICES, progress)
        yield self.defaults | next(answers)
        yield from answers

    def answer(
        self,
        turn: Turn,
        upload: str | None,
        encoding: str,
        sheet: str,
        has_no_header: bool,
        text: str | None,
        text_pair: str | None,
        progress: gr.Progress = gr.Progress(),  # noqa: B008 (by this default, Gradio knows to pass one)
    ) -> Iterator[Any]:
        """Take the last result off the page, and then show that for the `upload` under the visitor's choices."""
        turn.number += 1
        number = turn.number
        cleared: Updates = {self.preview: "", self.download: gr.File(None, visible=False)}
        if upload is None:
            yield cleared | {self.message: "", self.settings: gr.Row(visible=False)}
            return
        yield cleared | {self.message: notice(f"Answering {Path(upload).name} ...")}

        def report(done: int, total: int) -> None:
            if turn.number != number:
                raise Superseded
            progress((done, total), unit="rows")

        choices = Choices(encoding, sheet or None, has_no_header, text or None, text_pair or None)
        try:
            updates = self._result(Path(upload), choices, report)
        except Superseded:
            updates = {}
        yield updates if turn.number == number else gr.skip()

    def _result(self, upload: Path, choices: Choices, report: Callable[[int, int], None]) -> Updates:
        updates: Updates = {self.settings: gr.Row(visible=True), self.message: ""}
        if (mimetypes.guess_file_type(upload)[0] or "").startswith(("image/", "audio/", "video/", "application/pdf")):
            return {self.message: notice(f"{upload.name} is not a table. {FORMATS}")}
        columns = Columns(text=choices.text, text_pair=choices.text_pair)
        output = Path(tempfile.mkdtemp(dir=self.folder), f"{upload.stem}-predictions.csv")
        try:
            with open_table(upload, columns, choices.encoding, choices.sheet, not choices.has_no_header) as table:
                updates |= {box: gr.Dropdown(choices=table.columns) for box in (self.text, self.text_pair)}
                rows = InputRows.check(table, columns, self.tasks[0].pair)
                rows = replace(rows, chunk_rows=ROWS_BETWEEN_REPORTS, on_progress=report)
                write_predictions(self.predictor, self.tasks, rows, output)
                updates[self.preview] = self._preview(rows)
        except MinBertError as error:
            return updates | {self.message: notice(_in_page_words(str(error), upload))}
        return updates | {self.download: gr.File(str(output), visible=True)}

    def _preview(self, rows: InputRows) -> str:
        """An HTML table of two columns, so that a text and its answers fit a phone side by side."""
        texts = [rows.table.texts(record, rows.text_columns) for record in islice(rows.table.records(), PREVIEW_ROWS)]
        lines = []
        for row, answers in zip(
            texts, self.predictor.predict_all(texts, [task.name for task in self.tasks]), strict=True
        ):
            shown = [text if len(text) <= PREVIEW_CHARACTERS else f"{text[:PREVIEW_CHARACTERS]} ..." for text in row]
            lines.append(f"<tr>{_cell(shown)}{_cell([self._in_words(task, answers) for task in self.tasks])}</tr>")
        header = f'<tr><th style="width: 60%">First {len(texts)} of {rows.count:,} rows</th><th>Answers</th></tr>'
        return f'<table style="width: 100%; table-layout: fixed">{header}{"".join(lines)}</table>'

    def _in_words(self, task: Task, answers: dict[str, Answer]) -> str:
        answer = answers[task.name]
        words = answer.get("problem") or format_of(task).in_words(answer)
        return f"{task.name}: {words}{' (from its start only)' if 'truncated' in answer else ''}"


def _cell(lines: list[str]) -> str:
    return f'<td style="overflow-wrap: anywhere; vertical-align: top">{"<br>".join(map(html.escape, lines))}</td>'


def _in_page_words(message: str, upload: Path) -> str:
    """An error about the file's content also says which formats there are."""
    reworded = message.replace(str(upload), upload.name)
    for option, control in CONTROLS.items():
        reworded = reworded.replace(option, control)
    return reworded if "“" in reworded else f"{reworded} {FORMATS}"
