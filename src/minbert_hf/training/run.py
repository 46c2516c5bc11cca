"""`train`: from a recipe to a finished model folder."""

import logging
from contextlib import nullcontext
from pathlib import Path

from minbert_hf.data.corpus import read_sources
from minbert_hf.data.migrations import format_1_corpus
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.hub.card import update_card, write_card
from minbert_hf.hub.licenses import check_license
from minbert_hf.hub.push import claim_repo, push, require_token
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.training.backbone import load_config, quiet_transformers
from minbert_hf.training.continuing import continued, data_changes
from minbert_hf.training.loop import Loop
from minbert_hf.training.migrations import format_1_data_changes, with_format_1_plan
from minbert_hf.training.output import LOG_FOLDER, Output
from minbert_hf.training.preparation import Prepared, prepare
from minbert_hf.training.processes import Processes

logger = logging.getLogger(__name__)


def train(recipe: Recipe, output_dir: str | Path, overwrite: bool = False) -> RunRecord:
    """Train a recipe, or continue the run of it that a folder holds.

    Args:
        recipe: What to train.
        output_dir: The run's folder, which becomes the model.
        overwrite: Start anew. A model that the folder holds stays until the new run has finished.

    Returns:
        The run's record, with the dev scores of each task under `results`.
    """
    recipe = recipe.validated()
    check_license(recipe.license)
    output = Output(Path(output_dir).expanduser(), overwrite)
    with Processes(recipe.trackers, output.path / LOG_FOLDER) as processes:
        try:
            with quiet_transformers():
                prepared = processes.on_main(lambda: _start(recipe, output, processes))
                record = prepared.record if prepared.record.finished else _train(prepared, recipe, output, processes)
            record = processes.on_main(lambda: _clean_up(record, output))
        finally:
            output.close()
        if target := recipe.push:
            processes.on_main(lambda: push(output.path, target.repo, public=target.public, exports=target.exports))
    return record


def _start(recipe: Recipe, output: Output, processes: Processes) -> Prepared:
    """Report whatever is wrong, cheapest checks first. The folder is touched only when nothing is."""
    earlier = output.check(recipe)
    if recipe.push:
        require_token()
    prepared = _prepare(recipe, earlier, output, processes)
    if recipe.push:
        claim_repo(recipe.push.repo, recipe.push.public)
    output.take(recipe, earlier)
    if earlier and earlier.finished:
        logger.info(f"{output.path} already holds the finished run of this recipe.")
        restated = earlier.model_copy(update={"recipe": prepared.record.recipe})
        if update_card(output.folder.path, earlier, restated):
            output.folder.restate(recipe, restated)
            earlier = restated
        prepared.record = earlier
        return prepared
    if earlier:
        if earlier.format == 1:
            supplies = [stream.supply for stream in prepared.streams]
            earlier = with_format_1_plan(earlier, prepared.record, supplies, recipe)
        prepared.record = continued(earlier, prepared.record)
    output.folder.begin(recipe, prepared.record, prepared.seen)
    return prepared


def _prepare(recipe: Recipe, earlier: RunRecord | None, output: Output, processes: Processes) -> Prepared:
    """Prepare the run, and refuse to continue `earlier` if its data has changed."""
    raw, begun = read_sources(recipe), None
    if earlier and earlier.started_in_format == 1:
        begun = format_1_corpus(recipe, raw, load_config(recipe).all_tasks())
        if earlier.format == 1:
            output.refuse_changed_data(format_1_data_changes(output.folder.path, earlier, recipe, begun))
    prepared = prepare(recipe, processes.device, raw, begun)
    if earlier and earlier.format > 1:
        output.refuse_changed_data(data_changes(earlier, prepared.record))
    return prepared


def _train(prepared: Prepared, recipe: Recipe, output: Output, processes: Processes) -> RunRecord:
    loop = Loop(prepared, recipe, output.folder, processes)
    with output.noting_logs(prepared.record) if processes.is_main else nullcontext():
        processes.accelerator.init_trackers("minbert")
    try:
        record = loop.run()
    finally:
        for tracker in processes.accelerator.trackers:  # `end_training` would also disconnect the processes
            tracker.finish()
    processes.on_main(lambda: write_card(loop.predictor, record, output.folder.path))
    processes.on_main(lambda: output.folder.finish(record))
    return record


def _clean_up(record: RunRecord, output: Output) -> RunRecord:
    output.folder.remove_checkpoints(record)
    output.complete_replacement()
    return record
