"""Cross-validation for a small table: the model learns from every row, and is scored on none that it has seen.

Each fold trains a model of its own by the same recipe, and answers the rows that it was not given. Those answers give
the final model's scores, its temperatures and its thresholds.
"""

import logging
from functools import partial

from minbert_hf.data.corpus import Corpus
from minbert_hf.training.folder.run_folder import RunFolder
from minbert_hf.training.loop import Loop
from minbert_hf.training.preparation.prepare import Prepared, prepare_corpus
from minbert_hf.training.processes import Processes
from minbert_hf.training.progress import without_notices
from minbert_hf.training.validation import Outputs

logger = logging.getLogger(__name__)


def run_folds(prepared: Prepared, folder: RunFolder, processes: Processes) -> tuple[dict[str, Outputs], float]:
    """The outputs of the folds of a `prepared` run by task, and their seconds. `folder` keeps their checkpoints."""
    parts = []
    seconds = 0.0
    for number, corpus in enumerate(prepared.folds, start=1):
        if processes.is_main:
            rows = max(map(len, corpus.dev.values()))
            logger.info(f"Fold {number} of {len(prepared.folds)}: training without {rows:,} rows, to score those.")
        fold = processes.on_main(partial(_prepare_fold, prepared, corpus, processes))
        loop = Loop(fold, folder, processes, number)
        loop.make_steps()
        parts.append(loop.validator.outputs(fold.dev))
        seconds += loop.state.seconds
    if processes.is_main:
        logger.info("Training the final model on all rows.")
    return {name: Outputs.concatenate([part[name] for part in parts]) for name in prepared.recipe.tasks}, seconds


def _prepare_fold(prepared: Prepared, corpus: Corpus, processes: Processes) -> Prepared:
    with without_notices():
        return prepare_corpus(prepared.recipe, {}, corpus, processes.device, dict(prepared.backbone_vectors))
