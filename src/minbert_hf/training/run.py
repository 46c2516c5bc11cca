"""`train`: from a recipe to a finished model folder."""

import logging
from contextlib import nullcontext
from pathlib import Path

from minbert_hf.cards.card import write_card
from minbert_hf.cards.licenses import check_license
from minbert_hf.cards.updating import update_card
from minbert_hf.data.migrations import Format1Corpus, format_1_corpus
from minbert_hf.data.sources import read_sources
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.hub.push import claim_repo, push, require_token
from minbert_hf.model.devices import advising_on_memory
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.training import memory
from minbert_hf.training.folder.continuing import as_begun, continued, data_changes
from minbert_hf.training.folder.migrations import format_1_data_changes, with_format_1_plan, with_todays_digests
from minbert_hf.training.folder.output import LOG_FOLDER, OutputFolder
from minbert_hf.training.folds import run_folds
from minbert_hf.training.loop import Loop
from minbert_hf.training.precision import name_of, run_dtype
from minbert_hf.training.preparation.backbone import load_config, quiet_transformers
from minbert_hf.training.preparation.prepare import Prepared, prepare
from minbert_hf.training.processes import Processes

logger = logging.getLogger(__name__)


def train(recipe: Recipe, output_dir: str | Path, overwrite: bool = False, device: str | None = None) -> RunRecord:
    """Train a recipe, or continue the run of it that a folder holds.

    Args:
        recipe: What to train.
        output_dir: The run's folder, which becomes the model.
        overwrite: Start anew. A model that the folder holds stays until the new run has finished.
        device: Such as `cpu` or `cuda:1`. By default it is the GPU, if there is one.

    Returns:
        The run's record, with a `TaskResult` for each task under `results`. docs/using.md lists the fields.
    """
    recipe = recipe.validated()
    check_license(recipe.license)
    output = OutputFolder(Path(output_dir).expanduser(), overwrite)
    with Processes(recipe.trackers, output.path / LOG_FOLDER, device) as processes:
        try:
            with quiet_transformers():
                prepared = processes.on_main(lambda: _prepare_and_lock(recipe, output, processes))
                record = prepared.record if prepared.record.finished else _train(prepared, output, processes)
            record = processes.on_main(lambda: _clean_up(record, output))
        finally:
            output.close()
        if target := recipe.push:
            processes.on_main(lambda: push(output.path, target.repo, public=target.public, exports=target.exports))
    return record


@advising_on_memory(memory.ADVICE)
def _prepare_and_lock(recipe: Recipe, output: OutputFolder, processes: Processes) -> Prepared:
    """Prepare the run, and lock its folder. Nothing is written there until all checks have passed.

    Format 1 is that of run folders from an earlier release. A new run skips its branches.
    """
    earlier = output.check(recipe)
    stated = recipe
    if earlier:
        recipe = as_begun(recipe, earlier)
    if recipe.push:
        require_token()
    if earlier and earlier.started_in_format == 1:
        prepared, old_corpus = _prepare_from_format_1(recipe, earlier, output, processes)
    else:
        prepared = prepare(recipe, processes.device)
    recipe = prepared.recipe
    if earlier and earlier.format > 1:
        output.refuse_changed_data(data_changes(earlier, prepared.record))
    if recipe.push:
        claim_repo(recipe.push.repo, recipe.push.public)

    output.take(stated, earlier)
    if earlier and earlier.finished:
        logger.info(f"{output.path} already holds the finished run of this recipe.")
        prepared.record = _restated(earlier, recipe, output)
        return prepared
    if earlier and earlier.format == 1:
        earlier = with_todays_digests(earlier, old_corpus)
        earlier = with_format_1_plan(earlier, prepared.record, prepared.plan, recipe)
    if earlier:
        prepared.record = continued(earlier, prepared.record)
    output.folder.begin(recipe, prepared.record, prepared.seen)
    return prepared


def _prepare_from_format_1(
    recipe: Recipe, earlier: RunRecord, output: OutputFolder, processes: Processes
) -> tuple[Prepared, Format1Corpus]:
    raw = read_sources(recipe)
    corpus = format_1_corpus(recipe, raw, load_config(recipe).all_tasks())
    if earlier.format == 1:
        output.refuse_changed_data(format_1_data_changes(output.folder.path, earlier, recipe, corpus))
    prepared = prepare(recipe, processes.device, raw, corpus)
    if not earlier.finished and not output.folder.checkpoints.fit(prepared.network()):
        output.refuse_changed_data(["the backbone changed"])
    return prepared, corpus


def _restated(finished: RunRecord, recipe: Recipe, output: OutputFolder) -> RunRecord:
    """A finished run follows a change to what its card says, such as the licence."""
    record = finished.model_copy(update={"recipe": recipe.model_dump(mode="json")})
    if not update_card(output.folder.path, finished, record):
        return finished
    output.folder.restate(recipe, record)
    return record


@advising_on_memory(memory.ADVICE)
def _train(prepared: Prepared, output: OutputFolder, processes: Processes) -> RunRecord:
    where = f"{processes.devices()}, in {name_of(run_dtype(prepared.recipe.precision, processes))}"
    if processes.is_main:
        logger.info(f"Training on {where}.")
    with output.noting_logs(prepared.record) if processes.is_main else nullcontext():
        processes.accelerator.init_trackers("minbert")
    try:
        out_of_fold = run_folds(prepared, output.folder, processes) if prepared.folds else None
        loop = Loop(prepared, output.folder, processes)
        loop.make_steps()
        record = loop.finish_with(*out_of_fold) if out_of_fold else loop.finish()
    finally:
        for tracker in processes.accelerator.trackers:  # `end_training` would also disconnect the processes
            tracker.finish()
    processes.on_main(lambda: write_card(loop.predictor, record, output.folder.path))
    processes.on_main(lambda: output.folder.finish(record))
    return record


def _clean_up(record: RunRecord, output: OutputFolder) -> RunRecord:
    output.folder.remove_checkpoints(record)
    output.complete_replacement()
    return record
