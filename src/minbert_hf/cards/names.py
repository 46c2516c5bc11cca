"""The paths and captions of a card's plots."""

import re

from minbert_hf.evaluation.record import RunRecord
from minbert_hf.storage.slugs import slugs

PLOT_FOLDER = "plots"
CURVES_FILE = f"{PLOT_FOLDER}/curves.png"
CURVES_CAPTION = "Dev scores and losses during training"
CONFUSION_CAPTION = "Confusion matrix of"
PLOT_LINK = re.compile(rf"!\[(?:{CURVES_CAPTION}|{CONFUSION_CAPTION} .*)\]\(({PLOT_FOLDER}/[a-z0-9-]+\.png)\)")


def confusion_files(record: RunRecord) -> dict[str, str]:
    """By task, the path of each confusion matrix that the run of this `record` draws."""
    names = slugs(record.results).items()
    return {task: f"{PLOT_FOLDER}/confusion-{slug}.png" for task, slug in names if record.results[task].confusion}


def linked_plots(card: str) -> list[str]:
    """The plots of ours that the text of a `card` shows. A picture that its author added is not among them."""
    return PLOT_LINK.findall(card)
