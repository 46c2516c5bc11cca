"""Time minbert and its peers in turn, on the same weights, rows and threads, and print median ratios."""

import random
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import serving
import torch
import training
from harness import Setting, new_process, race, table
from typer import Option

from minbert_hf import MinBertError, MinBertForMultitask, Recipe, Task, export
from minbert_hf.console import new_app, run_app
from minbert_hf.data.examples import RawExamples
from minbert_hf.data.files import open_table
from minbert_hf.hub.folder import save_model
from minbert_hf.model.errors import suggest
from minbert_hf.model.predictor import load_tokenizer
from minbert_hf.recipes.sections import Columns

POOL = 1600  # one of the Trainer's length-sorted groups
RACES = {
    "training": training.CONTENDERS,
    "pairs": serving.PAIRS,
    "embeddings": serving.EMBEDDINGS,
    "one-row": serving.ONE_ROW,
}
app = new_app(__doc__)


def read_pairs(path: Path) -> list[tuple[str, str]]:
    with open_table(path) as source:
        pairs = list(dict.fromkeys(RawExamples.read(source, Columns(), True, None).rows))
    return random.Random(0).sample(pairs, min(POOL, len(pairs)))


def save_models(backbone: str, folder: Path) -> None:
    model = MinBertForMultitask.from_pretrained(backbone, tasks=[Task("pair", labels=["no", "yes"], pair=True)])
    tokenizer = load_tokenizer(backbone, model)
    model.config.sep_token_id = tokenizer.sep_token_id
    save_model(model, tokenizer, folder / "model")
    export(folder / "model", folder / "stock")


@app.command()
def run(
    backbone: str = "google-bert/bert-base-uncased",
    pairs: Annotated[Path | None, Option(help="A table of text pairs. By default, the quickstart sample's.")] = None,
    rows: Annotated[int, Option(min=64, help="Pairs that a round serves. It trains on half as many.")] = 256,
    rounds: Annotated[int, Option(min=1)] = 3,
    device: Literal["cpu", "cuda"] = "cpu",
    only: Annotated[list[str] | None, Option(help=f"One of {', '.join(RACES)}. May be repeated.")] = None,
) -> None:
    for name in set(only or ()) - RACES.keys():
        raise MinBertError(f"There is no benchmark {name!r}. {suggest(name, RACES)}")
    pool = read_pairs(pairs or Recipe.load("quickstart").tasks["paraphrase"].train.file)
    if len(pool) < rows:
        raise MinBertError(f"--rows is {rows}, but there are {len(pool)} different pairs to draw from.")
    print(f"{backbone} on {device}, {torch.get_num_threads()} threads, {rounds} rounds")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with new_process() as process:  # a contender inherits this process's peak memory, so that must stay low
            process.submit(save_models, backbone, folder).result()
        setting = Setting(folder / "model", folder / "stock", pool, rows, device)
        for name in only or RACES:
            results = race(RACES[name], replace(setting, rows=rows // 2) if name == "training" else setting, rounds)
            print(f"\n{table(name, 'real tokens a second', results)}", flush=True)


if __name__ == "__main__":
    run_app(app, "run.py")
