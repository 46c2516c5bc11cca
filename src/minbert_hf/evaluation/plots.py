"""Training curves, and the plots of a report."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from minbert_hf.evaluation.record import DevScores

MOST_BARS = 50


@contextmanager
def figure_at(path: Path, width: float, height: float) -> Iterator[Figure]:
    """A figure of `width` by `height` inches, which is saved at `path` when the block ends."""
    # Names are the user's text: a dollar sign starts no formula, and a missing glyph is no cause for a warning.
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        path.parent.mkdir(exist_ok=True)
        figure.savefig(path, dpi=110)


def plot_curves(history: Sequence[DevScores], metrics: dict[str, str], path: Path) -> None:
    """Draw a run's `history` at `path`: each task's score by epoch, then all losses. `metrics` names the scores."""
    panels = len(metrics) + 1
    columns = min(panels, 4)
    rows = math.ceil(panels / columns)
    with figure_at(path, 3.3 * columns, 2.9 * rows) as figure:
        for panel, (task, metric) in enumerate(metrics.items(), start=1):
            axes = figure.add_subplot(rows, columns, panel, title=task[:40], xlabel="epoch", ylabel=metric)
            epochs = [point.epochs[task] for point in history]
            axes.plot(epochs, [point.dev[task] for point in history], "o-", label="dev")
            if task in history[0].train:
                axes.plot(epochs, [point.train[task] for point in history], "s--", label="train")
            axes.legend()
        axes = figure.add_subplot(rows, columns, panels, title="training loss", xlabel="step")
        names = list(dict.fromkeys(name for point in history for name in point.losses))
        for name in names:
            axes.plot([point.step for point in history], [point.losses.get(name, np.nan) for point in history], "o-")
        axes.legend(axes.lines, [name[:30] for name in names], fontsize="small")


def plot_confusion(counts: np.ndarray, labels: Sequence[str], title: str, path: Path) -> None:
    """Draw the `counts` of the classes `labels` at `path`, as the share of a true class that went to each answer."""
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    side = 3 + 0.35 * len(labels)
    with figure_at(path, side + 0.6, side) as figure:
        axes = figure.add_subplot(title=title[:40], xlabel="predicted", ylabel="true")
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        names = [label[:30] for label in labels]
        axes.set_xticks(range(len(labels)), names, rotation=40, ha="right")
        axes.set_yticks(range(len(labels)), names)
        for row, column in zip(*np.nonzero(counts), strict=True):
            share = shares[row, column]
            colour = "white" if share > 0.55 else "black"
            axes.text(column, row, f"{share:.2f}", ha="center", va="center", color=colour, fontsize="small")


def plot_scatter(labels: np.ndarray, predictions: np.ndarray, title: str, path: Path) -> None:
    """Draw the `predictions` over the true `labels` at `path`."""
    with figure_at(path, 4.6, 4.4) as figure:
        axes = figure.add_subplot(title=title[:40], xlabel="true score", ylabel="predicted score")
        axes.scatter(labels, predictions, s=10, alpha=min(1, 12 / len(labels) ** 0.5), linewidths=0)
        axes.axline((labels.min(), labels.min()), slope=1, color="grey", linewidth=1)


def plot_by_label(scores: dict[str, dict[str, float]], title: str, path: Path) -> None:
    """Draw the F1 of the most frequent labels in `scores` at `path`."""
    labels = sorted(scores, key=lambda label: -scores[label]["support"])[:MOST_BARS]
    with figure_at(path, 6, 1.2 + 0.22 * len(labels)) as figure:
        axes = figure.add_subplot(title=title[:40], xlabel="F1", ylabel="label (support)", xlim=(0, 1))
        names = [f"{label[:30]} ({scores[label]['support']:,})" for label in labels]
        axes.barh(range(len(labels)), [scores[label]["f1"] for label in labels], tick_label=names)
        axes.margins(y=0.01)
        axes.invert_yaxis()


def plot_reliability(bins: list[dict[str, float]], title: str, path: Path) -> None:
    """Draw each of the `bins`' accuracy over its confidence at `path`. A calibrated model lies on the diagonal."""
    limits = (-0.03, 1.08)
    with figure_at(path, 4.6, 4.4) as figure:
        axes = figure.add_subplot(title=title[:40], xlabel="confidence (with rows)", ylabel="accuracy")
        axes.set(xlim=limits, ylim=limits)
        axes.axline((0, 0), slope=1, color="grey", linewidth=1)
        axes.plot([one["confidence"] for one in bins], [one["accuracy"] for one in bins], "o-")
        for one in bins:
            point = (one["confidence"], one["accuracy"])
            axes.annotate(f"{one['rows']:,}", point, (0, 6), textcoords="offset points", ha="center", fontsize="small")
