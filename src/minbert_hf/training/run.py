"""`train`: from a recipe to a finished model folder."""

import logging
from pathlib import Path

from minbert_hf.data.fingerprints import write_seen
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.hub.card import write_card
from minbert_hf.hub.push import claim_repo, push, require_token
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.training.backbone import quiet_transformers
from minbert_hf.training.loop import Loop
from minbert_hf.training.preparation import Prepared, prepare
from minbert_hf.training.processes import Processes
from minbert_hf.training.run_folder import LOG_FOLDER, RunFolder

logger = logging.getLogger(__name__)


def train(recipe: Recipe, output_dir: str | Path, overwrite: bool = False) -> RunRecord:
    """Train `recipe`, or continue the run of it that `output_dir` holds. That folder becomes the model's."""
    recipe = recipe.validated()
    folder = RunFolder(Path(output_dir).expanduser(), overwrite)
    processes = Processes(recipe.trackers, folder.path / LOG_FOLDER)
    try:
        with quiet_transformers():
            prepared = processes.on_main(lambda: _start(recipe, folder, processes))
            record = prepared.record if prepared.record.finished else _train(prepared, recipe, folder, processes)
        processes.on_main(folder.remove_checkpoints)
    finally:
        folder.close()
    if target := recipe.push:
        processes.on_main(lambda: push(folder.path, target.repo, public=target.public, exports=target.exports))
    return record


def _start(recipe: Recipe, folder: RunFolder, processes: Processes) -> Prepared:
    """Report whatever is wrong, cheapest checks first. The folder is touched only when nothing is."""
    folder.check(recipe)
    if recipe.push:
        require_token()
    prepared = prepare(recipe, processes.device)
    if recipe.push:
        claim_repo(recipe.push.repo, recipe.push.public)
    prepared.record = folder.open(recipe, prepared.record)
    if prepared.record.finished:
        logger.info(f"{folder.path} already holds the finished run of this recipe.")
    else:
        write_seen(folder.path, prepared.seen)
    return prepared


def _train(prepared: Prepared, recipe: Recipe, folder: RunFolder, processes: Processes) -> RunRecord:
    loop = Loop(prepared, recipe, folder, processes)
    processes.accelerator.init_trackers("minbert")
    try:
        record = loop.run()
    finally:
        for tracker in processes.accelerator.trackers:  # `end_training` would also disconnect the processes
            tracker.finish()
    processes.on_main(lambda: write_card(loop.predictor, record, folder.path))
    processes.on_main(lambda: folder.finish(record))
    return record
