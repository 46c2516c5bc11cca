"""The names under which tasks appear in paths and repos, and the paths of a card's plots."""

import re
from collections.abc import Iterable

from minbert_hf.evaluation.record import RunRecord

PLOT_FOLDER = "plots"
CURVES_FILE = f"{PLOT_FOLDER}/curves.png"
CURVES_CAPTION = "Dev scores and losses during training"
CONFUSION_CAPTION = "Confusion matrix of"
PLOT_LINK = re.compile(rf"!\[(?:{CURVES_CAPTION}|{CONFUSION_CAPTION} .*)\]\(({PLOT_FOLDER}/[a-z0-9-]+\.png)\)")


def slugs(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """For each of the `names`, a distinct one that is safe in a path, a URL and a repo name, and is not `taken`."""
    result: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "task"
        slug = stem
        number = 1
        while slug in {*taken, *result.values()}:
            number += 1
            slug = f"{stem}-{number}"
        result[name] = slug
    return result


def confusion_files(record: RunRecord) -> dict[str, str]:
    """By task, the path of each confusion matrix that the run of this `record` draws."""
    names = slugs(record.results).items()
    return {task: f"{PLOT_FOLDER}/confusion-{slug}.png" for task, slug in names if record.results[task].confusion}


def linked_plots(card: str) -> list[str]:
    """The plots of ours that the text of a `card` shows. A picture that its author added is not among them."""
    return PLOT_LINK.findall(card)
