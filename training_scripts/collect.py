"""Copy what is worth keeping of a finished run, without its weights, and predict the course's test files."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Option

from minbert_hf import MinBertError, Recipe, cli
from minbert_hf.cards.names import PLOT_FOLDER
from minbert_hf.console import new_app, run_app
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.recipes.publishing import for_publication
from minbert_hf.storage.atomic import staged
from minbert_hf.storage.model_folder import CARD_FILE
from minbert_hf.storage.slugs import slugs
from minbert_hf.training.folder.run_folder import METRICS_FILE, RECIPE_FILE

app = new_app(__doc__)


@app.command(help=__doc__)
def collect(run: Path, output: Annotated[Path, Option(help="Such as model_cards/RECIPE.")]) -> None:
    record = RunRecord.read(run)
    if record is None or not record.finished:
        raise MinBertError(f"{run} holds no finished run.")
    if RunRecord.read(output):
        raise MinBertError(f"{output} is a run's folder. Choose another --output.")
    recipe = Recipe.from_record(record.recipe)
    with staged(output) as staging:
        for name in (CARD_FILE, METRICS_FILE):
            shutil.copyfile(run / name, staging / name)
        shutil.copytree(run / PLOT_FOLDER, staging / PLOT_FOLDER)
        (staging / RECIPE_FILE).write_text(for_publication(recipe).to_yaml(), encoding="utf-8")
        for name, slug in slugs(recipe.tasks).items():
            test = recipe.tasks[name].test
            if recipe.data_dir and test and test.course_file:
                rows, answers = recipe.data_dir / test.course_file, staging / "test-predictions" / f"{slug}.csv"
                cli.predict(str(run), str(rows), [name], answers, leaderboard=True)


if __name__ == "__main__":
    run_app(app, "collect.py")
