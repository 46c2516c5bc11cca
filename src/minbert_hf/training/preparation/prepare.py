"""From a recipe to all that the loop needs. The main process does this, and sends the result to the others."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedTokenizerBase

from minbert_hf.data.corpus import Corpus, build_corpus, build_folds
from minbert_hf.data.examples import Examples
from minbert_hf.data.fingerprints import NO_FINGERPRINTS, among, fingerprints, union
from minbert_hf.data.kinds import classes_by_task, targets_of
from minbert_hf.data.migrations import Format1Corpus
from minbert_hf.data.seen import SeenRows
from minbert_hf.data.sources import RawSources, read_sources, without_placeholders
from minbert_hf.evaluation.record import RUN_FORMAT, RunRecord, read_seen
from minbert_hf.model.modeling import MinBertForMultitask, encoder_inputs
from minbert_hf.model.tasks import Task
from minbert_hf.model.tokenization import RowTokenizer
from minbert_hf.recipes.publishing import is_local_model
from minbert_hf.recipes.recipe import AUTO_BACKBONE, Recipe
from minbert_hf.recipes.sections import ObjectiveRecipe
from minbert_hf.storage.model_folder import model_digest
from minbert_hf.training.cached_encoder import CachedEncoder, VectorCache
from minbert_hf.training.objectives.materials import Materials
from minbert_hf.training.plan import Plan
from minbert_hf.training.preparation.auto_backbone import choose_backbone
from minbert_hf.training.preparation.backbone import freeze, load_config, load_model
from minbert_hf.training.preparation.choices import Choices, Chooser
from minbert_hf.training.preparation.head_start import start_from_frequencies, start_from_rows
from minbert_hf.training.preparation.readability import answerable, require_readable_sources
from minbert_hf.training.preparation.streams import DrawnRows, LossStream, build_streams, drawn_examples
from minbert_hf.training.preparation.teacher import add_teacher_targets
from minbert_hf.training.progress import without_notices
from minbert_hf.training.validation import chosen_metric

logger = logging.getLogger(__name__)

FEWEST_UNSEEN_ROWS = 10


@dataclass
class Prepared:
    """A run that is ready for its first step."""

    recipe: Recipe  # with all that was chosen for it
    model: MinBertForMultitask
    tokenizer: PreTrainedTokenizerBase
    plan: Plan[LossStream]
    dev: dict[str, Examples]  # by task
    train_samples: dict[str, Examples]  # by task, the training rows that are scored for the curves
    record: RunRecord
    seen: SeenRows
    vector_cache: VectorCache | None  # if the whole encoder is frozen
    folds: list[Corpus] = field(default_factory=list)  # if these give the scores, and there are no `dev` rows
    backbone_vectors: VectorCache = field(default_factory=dict)  # what the folds need not compute again

    def network(self) -> nn.ModuleDict:
        """All that has weights: the model, and the objectives' own modules. Checkpoints use these names."""
        losses = [loss for stream in self.plan.streams for loss in stream.losses]
        helpers = [module for loss in losses for module in loss.objective.modules()]
        return nn.ModuleDict({"model": self.model, "helpers": nn.ModuleList(helpers)})


def prepare(
    recipe: Recipe, device: torch.device, raw: RawSources | None = None, format_1: Format1Corpus | None = None
) -> Prepared:
    """Read and check the data, load the model, and plan the steps.

    Args:
        recipe: What to train.
        device: Where a teacher and a frozen encoder compute.
        raw: The recipe's rows, if they have been read.
        format_1: Only for a run that an earlier release began: its corpus under that release's rules.
    """
    raw = raw or read_sources(recipe)
    choices: Choices = {"backbone": choose_backbone(raw, device)} if recipe.backbone == AUTO_BACKBONE else {}
    recipe = recipe.filled(choices)
    config = load_config(recipe)
    choices |= recipe.objective_poolings(config.get_embedding().pooling)
    recipe = recipe.filled(choices)
    known = config.all_tasks()
    raw = without_placeholders(recipe, raw, known)
    if format_1:
        trained = format_1.trained()
        corpus = build_corpus(recipe, raw, format_1.tasks, trained)
        prepared = prepare_corpus(recipe, raw, corpus, device, {}, began_in_format_1=True)
        prepared.seen = prepared.seen.with_rows(trained)
        return prepared

    trained = NO_FINGERPRINTS
    if recipe.defaults == "auto":
        trained = _rows_that_heads_know(recipe, raw, known)
        with without_notices():
            choices |= Chooser(recipe, raw, config, trained, device).choices()
        recipe = recipe.filled(choices)
        trained = _unless_most(trained, raw)
    corpus = build_corpus(recipe, raw, known, trained, keeps_all=bool(recipe.evaluation.folds))
    folds = []
    if recipe.evaluation.folds:
        with without_notices():
            folds = build_folds(recipe, raw, known, trained)
        corpus.summaries.update({name: one for name, one in folds[0].summaries.items() if one.role == "dev"})
    prepared = prepare_corpus(recipe, raw, corpus, device, {})
    prepared.folds = folds
    prepared.record.choices = choices
    return prepared


def prepare_corpus(
    recipe: Recipe,
    raw: RawSources,
    corpus: Corpus,
    device: torch.device,
    backbone_vectors: VectorCache,
    began_in_format_1: bool = False,
) -> Prepared:
    """The second half of `prepare`, for a `recipe` that leaves nothing to choose.

    Args:
        recipe: What to train.
        raw: Rows that the backbone must be able to read.
        corpus: The final rows.
        device: As for `prepare`.
        backbone_vectors: Those that have been computed. New ones are added.
        began_in_format_1: Whether an earlier release began the run.
    """
    config = load_config(recipe)
    for task in corpus.tasks.values():
        chosen_metric(task, recipe)  # so that a wrong one is reported now

    model, tokenizer = load_model(recipe, config, corpus.tasks, began_in_format_1)
    is_frozen = freeze(model, recipe)
    row_tokenizer = RowTokenizer(tokenizer, model.config.max_tokens)
    require_readable_sources(row_tokenizer, raw)

    materials = Materials(recipe, corpus, model, tokenizer, row_tokenizer)
    task_streams, auxiliary_streams = build_streams(materials, share_tables=not began_in_format_1)
    encoder = CachedEncoder(model.to(device), backbone_vectors)
    for part, objective in chain.from_iterable(task_stream.members for task_stream in task_streams):
        if part.key == "train" and part.task.name not in config.all_tasks():
            if recipe.tasks[part.task.name].head_start == "from_rows":
                start_from_rows(encoder, objective, row_tokenizer)
            start_from_frequencies(model, objective)
    plan = Plan([*(task_stream.stream for task_stream in task_streams), *auxiliary_streams], recipe)
    drawn = [(task_stream, plan.ever_drawn(task_stream.stream)) for task_stream in task_streams]
    if is_frozen:
        _encode_once(encoder, drawn)
    model.cpu()
    teacher_digest = add_teacher_targets(recipe, drawn, device)
    return Prepared(
        recipe=recipe,
        model=model,
        tokenizer=tokenizer,
        plan=plan,
        dev=_dev_rows(recipe, corpus, row_tokenizer),
        train_samples=_train_samples(recipe, drawn),
        record=_new_record(
            recipe, corpus, plan, teacher_digest, started_in_format=1 if began_in_format_1 else RUN_FORMAT
        ),
        seen=_seen(recipe, drawn),
        vector_cache=backbone_vectors if is_frozen else None,
        backbone_vectors=backbone_vectors,
    )


def _rows_that_heads_know(recipe: Recipe, raw: RawSources, known: Mapping[str, Task]) -> np.ndarray:
    """The sorted fingerprints of the rows that the backbone's own tasks were trained on. They would score too well."""
    tables = [raw[name]["train"].rows for name in recipe.tasks if name in known]
    seen = read_seen(recipe.backbone) if tables else None
    return union(*(fingerprints(rows)[seen.contains(rows)] for rows in tables)) if seen else NO_FINGERPRINTS


def _unless_most(trained: np.ndarray, raw: RawSources) -> np.ndarray:
    """The fingerprints of the `trained` rows, if each task has enough others to be scored on."""
    tables = (own["train"].rows for own in raw.values() if "dev" not in own)
    if not len(trained) or all((~among(fingerprints(rows), trained)).sum() >= FEWEST_UNSEEN_ROWS for rows in tables):
        return trained
    logger.warning("The backbone was trained on nearly all of these rows, so their scores will be too high.")
    return NO_FINGERPRINTS


def _encode_once(encoder: CachedEncoder, drawn: DrawnRows) -> None:
    """Done now, in a fixed order, so that a continued run gets the same vectors to the last bit."""
    logger.info(f"The frozen encoder reads {sum(len(rows) for _, rows in drawn):,} training rows once.")
    for task_stream, rows in drawn:
        objectives = [objective for _, objective in task_stream.members if not objective.task.reads_tokens]
        poolings = list(dict.fromkeys(objective.task.pooling for objective in objectives))
        for objective in objectives:  # all but the first mostly find their vectors in the cache
            for tokens in filter(None, (objective.tokens, objective.swapped)):
                encoder.vectors(encoder_inputs(objective.task, tokens[rows], encoder.config), poolings)


def _dev_rows(recipe: Recipe, corpus: Corpus, row_tokenizer: RowTokenizer) -> dict[str, Examples]:
    dev = {}
    for name, examples in corpus.dev.items():
        sample = examples.sample(recipe.evaluation.final_rows or len(examples), seed=0)
        dev[name] = answerable(row_tokenizer, sample, f"{name}.dev")
    return dev


def _train_samples(recipe: Recipe, drawn: DrawnRows) -> dict[str, Examples]:
    samples = {}
    for part, rows in drawn_examples(drawn):
        if recipe.evaluation.train_rows and part.key == "train" and part.source.labelled:
            samples[part.task.name] = part.examples[rows].sample(recipe.evaluation.train_rows, recipe.seed)
    return samples


def _seen(recipe: Recipe, drawn: DrawnRows) -> SeenRows:
    """The rows that the plan draws, all rows of a task that an objective reads, and those that the backbone saw."""
    parts = []
    for part, rows in drawn_examples(drawn):
        is_read_whole = any(_reads(objective, part.task) for objective in recipe.objectives.values())
        parts.append(part.fingerprints if is_read_whole else part.fingerprints[rows])
    inherited = read_seen(recipe.backbone) or SeenRows()
    return inherited.with_rows(np.concatenate(parts))


def _reads(objective: ObjectiveRecipe, task: Task) -> bool:
    if objective.tasks:
        return task.name in objective.tasks
    return not objective.compares_pairs or (task.pair and targets_of(task).grades_pairs)


def _new_record(
    recipe: Recipe, corpus: Corpus, plan: Plan[LossStream], teacher_digest: str | None, started_in_format: int
) -> RunRecord:
    return RunRecord(
        started_in_format=started_in_format,
        recipe=recipe.model_dump(mode="json"),
        sources=corpus.summaries,
        classes=classes_by_task(corpus.tasks),
        backbone_digest=model_digest(recipe.backbone) if is_local_model(recipe.backbone) else None,
        teacher_digest=teacher_digest,
        plan_digest=plan.digest(),
        steps=len(plan),
        has_checkpoints=True,
    )
