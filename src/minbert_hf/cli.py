"""The `minbert` command. Results go to standard output; progress and messages go to standard error."""

import json
import logging
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import minbert_hf
from minbert_hf.console import is_main_process, new_app, print_outcome, print_summaries, reworded, run_app
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import Columns
from minbert_hf.serving import files
from minbert_hf.serving import leaderboard as leaderboards
from minbert_hf.serving.choosing import tasks_to_predict
from minbert_hf.serving.input_rows import InputRows
from minbert_hf.tables.sources import open_input
from minbert_hf.tables.writers import TABLE_SUFFIXES, check_output

logger = logging.getLogger(__name__)
app = new_app("Train, use and publish one BERT encoder for many tasks.")

Model = Annotated[str, Argument(help="A model folder or a Hub repo.")]
InputFile = Annotated[
    str,
    Argument(help="CSV, TSV, JSON (Lines), Parquet, xlsx or plain lines; - for stdin; or hub:ORG/NAME[/SUBSET]:SPLIT."),
]
TaskNames = Annotated[list[str] | None, Option("--task", help="May be repeated. By default, all that fit the file.")]
TextColumn = Annotated[str | None, Option(help="The column of the text, or of a pair's first text.")]
PairColumn = Annotated[str | None, Option(help="The column of a pair's second text.")]
Encoding = Annotated[str, Option(help="The file's text encoding.")]
Sheet = Annotated[str | None, Option(help="The sheet to read, if a workbook has several tables.")]
NoHeader = Annotated[bool, Option("--no-header", help="The first row is data; columns are named 1, 2 and so on.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 ... By default, the GPU if there is one.")]
Dtype = Annotated[
    Literal["float32", "float16", "bfloat16"] | None, Option(help="Half precision is faster on a GPU, and less exact.")
]

# The library's errors name an option as a recipe or a Python call has it. These are the flags for them.
TRAIN_FLAGS = {
    "`output_dir`": "--output",
    "`overwrite=True`": "--overwrite",
    "`data_dir`": "--data-dir",
    "`device`": "--device",
    '`device="cpu"`': "--device cpu",
    "`encoding`": "--encoding",
}
TEXT_FLAGS = {"`columns.text`": "--text-column", "`columns.text_pair`": "--pair-column", "`sheet`": "--sheet"}
TABLE_FLAGS = TEXT_FLAGS | {
    "`columns.label`": "--label-column",
    "`columns.id`": "--id-column",
    "`encoding`": "--encoding",
    "`task`": "--task",
    "`header: false`": "--no-header",
    "`range`": "--range",
    "`device`": "--device",
    "`dtype`": "--dtype",
}
EXPORT_FLAGS = {
    "`output`": "--output",
    "`int8`": "--int8",
    "`sample`": "--sample",
    "`encoding`": "--encoding",
    '`format="onnx"`': "--format onnx",
}


@app.command()
@reworded(TRAIN_FLAGS)
def train(
    recipe: Annotated[
        str,
        Argument(
            help="A built-in name (quickstart, base, roberta, small, course) or a YAML file; with --task, a table."
        ),
    ],
    overrides: Annotated[list[str] | None, Argument(help="key=value, with dots: optimizer.lr=3e-5")] = None,
    task: Annotated[list[str] | None, Option(help="A column of the table to learn. May be repeated.")] = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    sheet: Sheet = None,
    output: Annotated[
        Path | None, Option(help="The run's folder, which becomes the model. [default: runs/RECIPE]")
    ] = None,
    data_dir: Annotated[Path | None, Option(help="A folder in the CS224N layout, to read instead of the Hub.")] = None,
    encoding: Annotated[str | None, Option(help="The text encoding of the recipe's files. [default: utf-8]")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run that the folder holds.")] = False,
    device: Device = None,
) -> None:
    """Train a recipe, or some columns of a table. The same command continues a run that was stopped."""
    output = output or Path("runs", Path(recipe).stem)
    overrides = overrides or []
    if encoding:
        overrides = [*overrides, f"encoding={encoding}"]
    if task:
        loaded = Recipe.for_table(recipe, task, Columns(text=text_column, text_pair=pair_column), sheet, overrides)
    elif text_column or pair_column or sheet or Path(recipe).suffix.lower() in TABLE_SUFFIXES:
        raise MinBertError("To train on a table, name the column to learn: minbert train FILE --task COLUMN.")
    else:
        loaded = Recipe.load(recipe, overrides, data_dir)
    from minbert_hf.training.interruption import Interrupted

    target = loaded.push
    try:
        advice = _retry_advice(output, target.repo, target.public, target.exports) if target else {}
        with reworded(advice), reworded(TEXT_FLAGS | {"`columns.label`": "--task"} if task else {}):
            record = minbert_hf.train(loaded, output, overwrite, device)
    except Interrupted as stop:
        logger.info(
            f"Stopped by {stop} after saving a checkpoint. Run the command again, without --overwrite, to go on."
        )
        raise typer.Exit(stop.exit_code) from None
    if is_main_process():
        print_outcome(record, output)


@app.command()
@reworded(TABLE_FLAGS)
def evaluate(
    model: Model,
    file: InputFile,
    task: TaskNames = None,
    as_json: Annotated[
        bool, Option("--json", help="Print the scores as one JSON object; of several tasks, by task.")
    ] = False,
    report: Annotated[
        Path | None, Option(help="A folder for plots, the worst errors and confidence intervals.")
    ] = None,
    scale: Annotated[
        tuple[float, float] | None, Option("--range", help="The file's own lowest and highest score.")
    ] = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    label_column: Annotated[str | None, Option(help="The column of the label.")] = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    no_header: NoHeader = False,
    device: Device = None,
) -> None:
    """Score a model on a labelled file."""
    from minbert_hf.serving.scoring import as_one, scores_by_task

    columns = {"text": text_column, "text_pair": pair_column, "label": label_column}
    summaries = scores_by_task(model, file, task, report, scale, columns, encoding, sheet, not no_header, device)
    if as_json:
        print(json.dumps(as_one(summaries)))
    else:
        print_summaries(summaries)


@app.command()
@reworded(TABLE_FLAGS)
def predict(
    model: Model,
    file: InputFile,
    task: TaskNames = None,
    output: Annotated[
        Path | None, Option(help="A .jsonl, .csv, .tsv, .parquet or .xlsx file; keeps the input's columns.")
    ] = None,
    leaderboard: Annotated[bool, Option("--leaderboard", help="Write CS224N's `id , prediction` lines.")] = False,
    top_k: Annotated[int | None, Option(min=1, help="Give the probabilities of only this many classes.")] = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    id_column: Annotated[str | None, Option(help="The column that identifies a row.")] = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    no_header: NoHeader = False,
    device: Device = None,
    dtype: Dtype = None,
) -> None:
    """Answer each row of a file, in order. Without --output, prints JSON Lines."""
    if output:
        check_output(output, file, leaderboards.SUFFIXES if leaderboard else TABLE_SUFFIXES)
    columns = Columns(text=text_column, text_pair=pair_column, id=id_column)
    with open_input(file, columns, encoding, sheet, header=not no_header) as table:
        predictor = Predictor.from_pretrained(model, device, dtype=dtype)
        tasks = tasks_to_predict(predictor, task, table, columns)
        if not task and len(predictor.tasks) > 1:
            logger.info(f"Answering: {', '.join(one.name for one in tasks)}")
        rows = InputRows.check(table, columns, tasks[0].pair)
        if leaderboard:
            leaderboards.write_leaderboard(predictor, tasks, rows, output)
        elif output:
            files.write_predictions(predictor, tasks, rows, output, top_k)
        else:
            files.print_predictions(predictor, tasks, rows, sys.stdout, top_k)


@app.command()
@reworded(TABLE_FLAGS)
def embed(
    model: Model,
    file: InputFile,
    output: Annotated[Path, Option(help="A .npy file, or a table that keeps the input's columns.")],
    normalize: Annotated[bool, Option("--normalize", help="Scale each vector to length 1.")] = False,
    prompt_name: Annotated[str | None, Option(help="One of the backbone's prompts, such as `query`.")] = None,
    text_column: TextColumn = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    no_header: NoHeader = False,
    device: Device = None,
    dtype: Dtype = None,
) -> None:
    """Write a vector for each row of a file."""
    check_output(output, file, (".npy", *TABLE_SUFFIXES))
    columns = Columns(text=text_column)
    with open_input(file, columns, encoding, sheet, header=not no_header) as table:
        rows = InputRows.check(table, columns, pair=False)
        predictor = Predictor.from_pretrained(model, device, dtype=dtype)
        files.write_embeddings(predictor, rows, output, normalize, prompt_name)


@app.command()
@reworded(EXPORT_FLAGS)
def export(
    model: Model,
    output: Annotated[Path, Option(help="A new or empty folder.")],
    format: Annotated[
        Literal["transformers", "onnx"], Option(help="Stock repos that need no custom code, or one ONNX graph.")
    ] = "transformers",
    int8: Annotated[bool, Option("--int8", help="Quantise the ONNX graph: the fastest form on a CPU.")] = False,
    sample: Annotated[str | None, Option(help="A file of typical texts, to calibrate and check the graph.")] = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Write the model in a form that other tools load."""
    print(*minbert_hf.export(model, output, format, int8, sample, encoding), sep="\n")


@app.command()
def push(
    model: Model,
    repo: Annotated[str, Argument(help="Your repo on the Hub, as ORG/NAME.")],
    public: Annotated[bool, Option("--public", help="Make a new repo public. It is private otherwise.")] = False,
    exports: Annotated[bool, Option("--exports", help="Also push the stock repos, as ORG/NAME-TASK.")] = False,
) -> None:
    """Publish a model with its card on the Hugging Face Hub."""
    with reworded(_retry_advice(model, repo, public, exports)):
        print(*minbert_hf.push(model, repo, public, exports), sep="\n")


@app.command()
def serve(
    model: Model,
    host: Annotated[str, Option(help="Any but loopback needs MINBERT_API_KEY or --behind-gateway.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    behind_gateway: Annotated[
        bool, Option("--behind-gateway", help="Need no key: something in front of the server checks callers.")
    ] = False,
    max_requests: Annotated[int, Option(min=1, help="Further ones are refused until one is answered.")] = 256,
    device: Device = None,
    dtype: Dtype = None,
) -> None:
    """Answer HTTP requests. If the variable MINBERT_API_KEY is set, callers must send its value."""
    try:
        from minbert_hf.serving.http import server
        from minbert_hf.serving.http.access import Access
    except ModuleNotFoundError:
        raise MinBertError(
            "Serving needs more packages: pip install fastapi 'uvicorn[standard]' prometheus-client"
        ) from None
    access = Access(os.environ.get("MINBERT_API_KEY"), behind_gateway)
    with reworded({"set `behind_gateway`": "pass --behind-gateway"}):
        access.require_safe_on(host)
    with server.reserve_port(host, port) as reserved:
        predictor = Predictor.from_pretrained(model, device, dtype=dtype)
        server.run(server.build_app(predictor, access, max_requests), reserved)


@app.command()
def demo(
    model: Model,
    port: Annotated[int | None, Option(min=1, max=65535, help="By default, the first free one from 7860.")] = None,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
    device: Device = None,
) -> None:
    """Try a model on a page that only this machine can reach."""
    try:
        from minbert_hf.serving.demo.page import serve_page
    except ModuleNotFoundError:
        raise MinBertError("The demo page needs Gradio: pip install 'gradio>=6'") from None
    with reworded({"`port`": "--port"}):
        serve_page(model, device, port, browser)


def _retry_advice(model: str | Path, repo: str, public: bool, exports: bool) -> dict[str, str]:
    """For `reworded`: the command that repeats a failed push."""
    from minbert_hf.hub.push import CAN_BE_REPEATED

    command = ["minbert", "push", str(model), repo]
    if public:
        command.append("--public")
    if exports:
        command.append("--exports")
    return {CAN_BE_REPEATED: f"The model is unchanged. To try again: {shlex.join(command)}"}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with these `arguments`, or with those of the process."""
    run_app(app, "minbert", arguments)
