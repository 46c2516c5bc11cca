"""Run the papers' experiments at one budget, then write a table and a plot. The same command continues."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
import yaml
from scipy import stats

from minbert_hf import MinBertError, Recipe, train
from minbert_hf.console import new_app, run_app
from minbert_hf.evaluation.plots import figure_at
from minbert_hf.model.errors import suggest
from minbert_hf.recipes.loading import BUILT_IN

HERE = Path(__file__).parent
app = new_app(__doc__)


@dataclass
class Experiment:
    name: str
    recipe: str
    about: str
    paper: list[float] | None = None
    against: str | None = None
    seeds: int = 1
    scores: list[list[float]] = field(default_factory=list)  # (seeds, tasks)

    @property
    def means(self) -> np.ndarray:
        """(seeds,) the plain mean of the tasks' scores."""
        return np.mean(self.scores, axis=1)

    def run(self, output: Path, data_dir: Path, overrides: list[str]) -> None:
        source = self.recipe if self.recipe in BUILT_IN else HERE / "recipes" / self.recipe
        for seed in range(self.seeds):
            typer.echo(f"\n{self.name}, seed {seed}", err=True)
            record = train(Recipe.load(source, [*overrides, f"seed={seed}"], data_dir), output / f"{self.name}.{seed}")
            self.scores.append([result.score for result in record.results.values()])


def verdict(experiment: Experiment, other: Experiment, noise: np.ndarray) -> str:
    """A t-test at 95% that gives every experiment the spread between the seeds in `noise`."""
    change = experiment.means.mean() - other.means.mean()
    error = noise.std(ddof=1) * (1 / experiment.seeds + 1 / other.seeds) ** 0.5
    clear = abs(change) > stats.t.ppf(0.975, len(noise) - 1) * error
    return f"{change:+.3f} against {other.name}: {('higher' if change > 0 else 'lower') if clear else 'inconclusive'}"


def table(experiments: dict[str, Experiment]) -> str:
    noise = next((experiment.means for experiment in experiments.values() if experiment.seeds > 1), None)
    lines = [
        "| experiment | what | dev scores | mean | the paper's scores | the paper's mean | change of the mean |",
        "|---" * 7 + "|",
    ]
    for experiment in experiments.values():
        scores = np.column_stack([experiment.scores, experiment.means])
        *tasks, mean = (
            f"{column.mean():.3f}" + (f" ± {column.std(ddof=1):.3f}" if experiment.seeds > 1 else "")
            for column in scores.T
        )
        paper, other = experiment.paper, experiments.get(experiment.against or "")
        published = [" / ".join(f"{score:.3f}" for score in paper), f"{np.mean(paper):.3f}"] if paper else ["", ""]
        finding = verdict(experiment, other, noise) if other and noise is not None else ""
        cells = [experiment.name, experiment.about, " / ".join(tasks), mean, *published, finding]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def plot(experiments: list[Experiment], path: Path) -> None:
    with figure_at(path, 7, 1.2 + 0.28 * len(experiments)) as figure:
        axes = figure.add_subplot(xlabel="mean dev score")
        ours = [(mean, row) for row, experiment in enumerate(experiments) for mean in experiment.means]
        papers = [(np.mean(one.paper) if one.paper else np.nan, row) for row, one in enumerate(experiments)]
        axes.scatter(*zip(*ours, strict=True), label="this budget, one dot a seed")
        axes.scatter(*zip(*papers, strict=True), marker="x", label="the paper: bert-base, ten epochs")
        axes.set_yticks(range(len(experiments)), [experiment.name for experiment in experiments])
        axes.invert_yaxis()
        axes.grid(alpha=0.3)
        figure.legend(loc="outside upper center", ncols=2)


@app.command()
def compare(
    output: Annotated[Path, typer.Option(help="Gets a folder for each run, table.md and plot.png.")],
    data_dir: Annotated[Path, typer.Option(help="A folder in the CS224N layout, with the papers' extra sets.")],
    overrides: Annotated[list[str] | None, typer.Argument(help="key=value for every recipe: tokens=200000")] = None,
    only: Annotated[list[str] | None, typer.Option(help="Run just this experiment. May be repeated.")] = None,
) -> None:
    listed = yaml.safe_load((HERE / "experiments.yaml").read_bytes())
    for name in set(only or ()) - listed.keys():
        raise MinBertError(f"There is no experiment {name!r}. {suggest(name, listed)}")
    done = {}
    for name in only or listed:
        done[name] = Experiment(name, **listed[name])
        done[name].run(output, data_dir, overrides or [])
        (output / "table.md").write_text(table(done), encoding="utf-8")
    plot(list(done.values()), output / "plot.png")
    print(table(done))


if __name__ == "__main__":
    run_app(app, "compare.py")
