"""Time minbert and its peers in turn, on the same weights, rows and threads, and print Markdown tables."""

import os
import tempfile
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Literal

import backbones
import http_load
import int8_peers
import one_pass
import other_tables
import quality
import scale
import serving
import small_tables
import table_quality
import torch
import training
import width
from harness import Setting, apart, compare, ratios
from inputs import Texts, rows_of, save_random_backbone, save_untrained
from typer import Option

from minbert_hf import MinBertError, export
from minbert_hf.console import new_app, run_app
from minbert_hf.model.errors import suggest

POOL = 1600  # one of the Trainer's length-sorted groups
COMPARISONS = ("training", "pairs", "embeddings", "one-row", "small")
SERVER_PARTS = ("http", "soak", "cold-start")
PARTS = (
    *COMPARISONS,
    *SERVER_PARTS,
    "families",
    "long-text",
    "backbones",
    "learning-rates",
    "one-pass",
    "quality",
    "tables",
    "small-tables",
    "other-tables",
    "interfaces",
    "objectives",
    "start-up",
    "growth",
    "large-tables",
)
LOAD_SECONDS = 10  # for each round
SOAK_SECONDS = 100
GPU_PARTS = COMPARISONS[:-1]

app = new_app(__doc__)


def save_forms(backbone: str, small_backbone: str, setting: Setting, comparisons: set[str]) -> None:
    """The models and exports that these comparisons load."""
    folder = setting.folder
    export(save_untrained(backbone, folder / "model"), folder / "stock")
    if setting.device == "cuda" or comparisons == {"training"}:
        return
    if comparisons & {"pairs", "one-row", "small"}:
        int8_peers.save_graphs(setting)
    if "small" in comparisons:
        export(save_untrained(small_backbone, folder / "small-model"), folder / "small-int8", "onnx", int8=True)
    if comparisons & {"pairs", "embeddings", "one-row"}:
        export(folder / "model", folder / "onnx", "onnx")
    if comparisons - {"training", "small"}:
        export(folder / "model", folder / "int8", "onnx", int8=True)


@dataclass
class Benchmarks:
    setting: Setting
    texts: Texts
    small_backbone: str
    data_dir: Path | None
    rounds: int
    many: int
    tables_dir: Path | None = None
    runs_dir: Path | None = None

    @cached_property
    def small(self) -> Path:
        return apart(save_untrained, self.small_backbone, self.setting.folder / "small")

    @cached_property
    def tiny(self) -> Path:
        return apart(partial(save_untrained, tiny=True), self.small_backbone, self.setting.folder / "tiny")

    def measure(self, part: str) -> str:
        setting, device = self.setting, self.setting.device
        match part:
            case "training":
                comparisons = training.comparisons(device).items()
                return "\n\n".join(ratios(title, compare(one, setting, self.rounds)) for title, one in comparisons)
            case "http":
                return http_load.compare(setting, self.texts.short[: 4 * setting.rows], LOAD_SECONDS * self.rounds)
            case "soak":
                return http_load.soak(setting.folder / "int8", self.texts.short[:200], SOAK_SECONDS * self.rounds)
            case "cold-start":
                return http_load.cold_start(setting, self.rounds)
            case "families":
                return "\n\n".join(backbones.against_stock(name, setting, self.rounds) for name in backbones.FAMILIES)
            case "long-text":
                return backbones.long_text(backbones.LONG_BACKBONE, setting, self.texts, self.rounds)
            case "one-pass":
                return self.measure_one_pass()
            case "tables":
                if self.tables_dir is None:
                    return "The comparison on public tables needs --tables-dir."
                runs = self.runs_dir or setting.folder / "runs"
                return table_quality.compare(self.small_backbone, self.tables_dir, runs, device)
            case "small-tables" | "other-tables" | "backbones" | "learning-rates":
                return self.measure_defaults(part)
            case "quality":
                if self.data_dir is None:
                    return "Time to quality needs --data-dir."
                return quality.compare(self.small_backbone, self.data_dir, setting.folder, device)
            case "interfaces" | "objectives":
                timer = width.time_interfaces if part == "interfaces" else width.time_objectives
                return apart(timer, self.small, self.tiny, self.texts, self.many, device)
            case "start-up":
                return scale.start_up(self.rounds)
            case "large-tables":
                return scale.large_tables(self.tiny, self.texts, self.many)
            case "growth":
                return scale.growth(self.tiny, self.texts, self.many)
        return ratios(part, compare(serving.implementations(part, device), setting, self.rounds))

    def measure_defaults(self, part: str) -> str:
        if self.data_dir is None:
            return f"The part {part} needs --data-dir."
        where = self.data_dir, (self.runs_dir or self.setting.folder) / part, self.setting.device
        if part == "backbones":
            return backbones.Trials(*where).by_accuracy(backbones.CANDIDATES)
        if part == "learning-rates":
            return backbones.Trials(*where).by_learning_rate(backbones.FAMILIES)
        if part == "other-tables":
            return other_tables.compare(self.small_backbone, *where)
        return small_tables.compare(self.small_backbone, *where, seeds=self.rounds)

    def measure_one_pass(self) -> str:
        texts = self.texts.short
        if self.tables_dir:
            texts = [text for (text,) in rows_of(self.tables_dir / "emobank/train.csv")]
        setting = Setting(self.setting.folder / "one-pass", texts[:POOL], 2 * self.setting.rows, "cpu", "valence")
        apart(one_pass.save_forms, self.small_backbone, setting)
        comparisons = one_pass.comparisons().items()
        rounds = 3 * self.rounds  # they are short, and the differences small
        return "\n\n".join(ratios(title, compare(one, setting, rounds)) for title, one in comparisons)


@app.command()
def run(
    data_dir: Annotated[Path | None, Option(help="The CS224N files. By default, the quickstart sample.")] = None,
    tables_dir: Annotated[Path | None, Option(help="The public tables. [default: `tasks` in --data-dir]")] = None,
    runs_dir: Annotated[Path | None, Option(help="Keeps the runs on tables, so that they can be continued.")] = None,
    only: Annotated[list[str] | None, Option(help=f"One of {', '.join(PARTS)}. May be repeated.")] = None,
    device: Annotated[Literal["cpu", "cuda"], Option(help="On cuda, only the comparisons run by default.")] = "cpu",
    backbone: Annotated[
        str, Option(help=f"For the comparisons: {', '.join(COMPARISONS)}.")
    ] = "google-bert/bert-base-uncased",
    small_backbone: Annotated[
        str, Option(help="For `small` and the other parts.")
    ] = "sentence-transformers/all-MiniLM-L6-v2",
    random_weights: Annotated[
        bool, Option("--random-weights", help="Time a model of bert-base's size that needs no download.")
    ] = False,
    rows: Annotated[int | None, Option(min=64, help="Pairs in a round. [default: 256; on cuda, all]")] = None,
    many: Annotated[int, Option(min=100, help="Rows of the large inputs.")] = 100_000,
    rounds: Annotated[int, Option(min=1)] = 3,
) -> None:
    for name in set(only or ()) - set(PARTS):
        raise MinBertError(f"There is no benchmark {name!r}. {suggest(name, PARTS)}")
    if device == "cuda" and "small" in (only or ()):
        raise MinBertError("The benchmark 'small' is of int8 graphs, which run on a CPU.")
    if device == "cuda" and not torch.cuda.is_available():
        raise MinBertError("PyTorch finds no CUDA GPU.")
    parts, texts = only or (PARTS if device == "cpu" else GPU_PARTS), Texts.read(data_dir)
    if tables_dir is None and data_dir and (data_dir / "tasks").is_dir():
        tables_dir = data_dir / "tasks"
    pool = texts.pairs if device == "cuda" else texts.pairs[:POOL]
    if rows and len(pool) < rows:
        raise MinBertError(f"--rows is {rows}, but there are {len(pool)} different pairs to draw from.")
    print(f"{torch.cuda.get_device_name() if device == 'cuda' else 'CPU'}, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HF_ASSETS_CACHE"] = f"{folder}/cache"  # the processes that this one starts find nothing prepared
        setting = Setting(Path(folder), pool, rows or (256 if device == "cpu" else len(pool)), device)
        if random_weights:
            backbone = small_backbone = str(apart(save_random_backbone, texts, Path(folder, "backbone")))
        if comparisons := set(parts) & {*COMPARISONS, *SERVER_PARTS}:
            apart(save_forms, backbone, small_backbone, setting, comparisons)
        benchmarks = Benchmarks(setting, texts, small_backbone, data_dir, rounds, many, tables_dir, runs_dir)
        for part in parts:
            print(f"\n{benchmarks.measure(part)}", flush=True)


if __name__ == "__main__":
    run_app(app, "run.py")
