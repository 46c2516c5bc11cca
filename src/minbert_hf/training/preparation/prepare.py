"""From a recipe to all that the loop needs. The main process does this, and sends the result to the others."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedTokenizerBase

from minbert_hf.data.corpus import Corpus, build_corpus
from minbert_hf.data.examples import Examples
from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.data.kinds import classes_by_task, targets_of
from minbert_hf.data.migrations import Format1Corpus
from minbert_hf.data.seen import SeenRows
from minbert_hf.data.sources import RawSources, TrainingSet, read_sources, without_placeholders
from minbert_hf.evaluation.record import RUN_FORMAT, RunRecord, read_seen
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.modeling import MinBertForMultitask, encoder_inputs
from minbert_hf.model.tasks import Task
from minbert_hf.model.tokenization import RowTokenizer
from minbert_hf.recipes.publishing import is_local_model
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.recipes.sections import ObjectiveRecipe
from minbert_hf.storage.model_folder import model_digest
from minbert_hf.training.cached_encoder import CachedEncoder, VectorCache
from minbert_hf.training.objectives.distillation import TeacherTargets, for_student_tokens
from minbert_hf.training.objectives.materials import Materials
from minbert_hf.training.plan import Plan
from minbert_hf.training.precision import choose_dtype
from minbert_hf.training.preparation.backbone import freeze, load_config, load_model
from minbert_hf.training.preparation.readability import answerable, require_readable_sources
from minbert_hf.training.preparation.streams import LossStream, TaskStream, build_streams
from minbert_hf.training.preparation.teacher import Teacher
from minbert_hf.training.validation import chosen_metric

logger = logging.getLogger(__name__)

# Each stream of tasks, with the sequences of it that the plan ever draws.
DrawnRows = list[tuple[TaskStream, np.ndarray]]


@dataclass
class Prepared:
    """A run that is ready for its first step."""

    model: MinBertForMultitask
    tokenizer: PreTrainedTokenizerBase
    plan: Plan[LossStream]
    dev: dict[str, Examples]  # by task
    train_samples: dict[str, Examples]  # by task, the training rows that are scored for the curves
    record: RunRecord
    seen: SeenRows
    vector_cache: VectorCache | None  # if the whole encoder is frozen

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
    config = load_config(recipe)
    raw = without_placeholders(recipe, raw, config.all_tasks())
    if format_1:
        corpus = build_corpus(recipe, raw, format_1.tasks, format_1.training_rows)
    else:
        corpus = build_corpus(recipe, raw, config.all_tasks())
    for task in corpus.tasks.values():
        chosen_metric(task, recipe)  # so that a wrong one is reported now

    model, tokenizer = load_model(recipe, config, corpus.tasks, began_in_format_1=format_1 is not None)
    is_frozen = freeze(model, recipe)
    row_tokenizer = RowTokenizer(tokenizer, model.config.max_tokens)
    require_readable_sources(row_tokenizer, raw)

    materials = Materials(recipe, corpus, model, tokenizer, row_tokenizer)
    task_streams, auxiliary_streams = build_streams(materials, share_tables=format_1 is None)
    for task_stream in task_streams:
        for part, objective in task_stream.members:
            if part.key == "train" and part.task.name not in config.all_tasks():
                objective.start_head(model)
    plan = Plan([*(task_stream.stream for task_stream in task_streams), *auxiliary_streams], recipe)
    drawn = [(task_stream, np.unique(plan.orders[task_stream.stream])) for task_stream in task_streams]
    teacher_digest = _add_teacher_targets(recipe, drawn, device)
    return Prepared(
        model=model,
        tokenizer=tokenizer,
        plan=plan,
        dev=_dev_rows(recipe, corpus, row_tokenizer),
        train_samples=_train_samples(recipe, drawn),
        record=_new_record(recipe, corpus, plan, teacher_digest, started_in_format=1 if format_1 else RUN_FORMAT),
        seen=_seen(recipe, drawn).with_rows(fingerprints(format_1.training_rows if format_1 else [])),
        vector_cache=_encode_once(model, drawn, device) if is_frozen else None,
    )


def _add_teacher_targets(recipe: Recipe, drawn: DrawnRows, device: torch.device) -> str | None:
    """Give the teacher's outputs to the objectives that it teaches. Returns the teacher's digest."""
    for part, _ in _drawn_examples(drawn):
        if part.task.name not in recipe.taught_tasks() and not part.source.labelled:
            raise MinBertError(f"tasks.{part.name} has no labels, so it needs a teacher under `distillation`.")
    spec = recipe.distillation
    if spec is None:
        return None
    teacher = Teacher(spec.teacher, device, choose_dtype(recipe.precision, device))
    for part, _ in _drawn_examples(drawn):
        if part.task.name in recipe.taught_tasks():
            teacher.check(part.task)

    for task_stream, sequences in drawn:
        shared = task_stream.shared
        taught = [member for member in task_stream.members if member[0].task.name in recipe.taught_tasks()]
        if not taught:
            continue
        rows = np.unique(shared.rows_in(sequences))
        outputs = teacher.logits([part.task for part, _ in taught], [shared.rows[row] for row in rows])
        for part, objective in taught:
            own = outputs[part.task.name]
            if part.task.reads_tokens:
                logits = shared.by_token(rows, list(map(for_student_tokens, own, shared.offsets(rows))), filler=0)
            else:
                logits = shared.by_sequence(rows, np.stack(own))
            objective.teacher = TeacherTargets(logits, spec.weight, spec.temperature)
    return teacher.digest


def _encode_once(model: MinBertForMultitask, drawn: DrawnRows, device: torch.device) -> VectorCache:
    """Done now, in a fixed order, so that a continued run gets the same vectors to the last bit."""
    logger.info(f"The frozen encoder reads {sum(len(rows) for _, rows in drawn):,} training rows once.")
    encoder = CachedEncoder(model.to(device), cache={})
    for task_stream, rows in drawn:
        objectives = [objective for _, objective in task_stream.members if not objective.task.reads_tokens]
        poolings = list(dict.fromkeys(objective.task.pooling for objective in objectives))
        for objective in objectives:  # all but the first mostly find their vectors in the cache
            for tokens in filter(None, (objective.tokens, objective.swapped)):
                encoder.vectors(encoder_inputs(objective.task, tokens[rows], model.config), poolings)
    model.cpu()
    return encoder.cache


def _drawn_examples(drawn: DrawnRows) -> Iterator[tuple[TrainingSet, np.ndarray]]:
    """Each training set, with the indices of its examples that the plan ever draws."""
    for task_stream, sequences in drawn:
        rows = task_stream.shared.rows_in(sequences)
        for part, _ in task_stream.members:
            yield part, np.flatnonzero(np.isin(task_stream.shared.rows_of(part), rows))


def _dev_rows(recipe: Recipe, corpus: Corpus, row_tokenizer: RowTokenizer) -> dict[str, Examples]:
    dev = {}
    for name, examples in corpus.dev.items():
        sample = examples.sample(recipe.evaluation.final_rows or len(examples), seed=0)
        dev[name] = answerable(row_tokenizer, sample, f"{name}.dev")
    return dev


def _train_samples(recipe: Recipe, drawn: DrawnRows) -> dict[str, Examples]:
    samples = {}
    for part, rows in _drawn_examples(drawn):
        if recipe.evaluation.train_rows and part.key == "train" and part.source.labelled:
            samples[part.task.name] = part.examples[rows].sample(recipe.evaluation.train_rows, recipe.seed)
    return samples


def _seen(recipe: Recipe, drawn: DrawnRows) -> SeenRows:
    """The rows that the plan draws, all rows of a task that an objective reads, and those that the backbone saw."""
    parts = []
    for part, rows in _drawn_examples(drawn):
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
