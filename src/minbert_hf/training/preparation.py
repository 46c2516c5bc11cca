"""Everything that comes before the first step. The main process does it, and sends the result to the others."""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedTokenizerBase

from minbert_hf.data.corpus import Corpus, RawSources, build_corpus, read_sources, without_placeholders
from minbert_hf.data.examples import Examples
from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.data.migrations import Format1Corpus
from minbert_hf.data.plan import Plan
from minbert_hf.data.seen import SeenRows
from minbert_hf.evaluation.record import RUN_FORMAT, RunRecord, read_seen
from minbert_hf.hub.folder import model_digest
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.modeling import MinBertForMultitask, texts_of
from minbert_hf.model.tokenization import RowTokenizer
from minbert_hf.recipes.publishing import is_local_model
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.training.backbone import freeze, load_config, load_model
from minbert_hf.training.frozen import RememberingPredictor, Vectors
from minbert_hf.training.masked_lm import MaskedLanguageModel
from minbert_hf.training.objectives import Supervised, Teaching
from minbert_hf.training.precision import choose_dtype
from minbert_hf.training.readability import answerable, require_readable
from minbert_hf.training.streams import Stream, StreamBuilder
from minbert_hf.training.teacher import Teacher

logger = logging.getLogger(__name__)


@dataclass
class Prepared:
    model: MinBertForMultitask
    tokenizer: PreTrainedTokenizerBase
    streams: list[Stream]
    plan: Plan
    dev: dict[str, Examples]
    train_samples: dict[str, Examples]
    record: RunRecord
    seen: SeenRows
    frozen_vectors: Vectors | None

    def network(self) -> nn.ModuleDict:
        """All that has weights: the model, and heads that serve only in training."""
        objectives = [stream.objective for stream in self.streams]
        helpers = [objective.head for objective in objectives if isinstance(objective, MaskedLanguageModel)]
        return nn.ModuleDict({"model": self.model, "helpers": nn.ModuleList(helpers)})


def prepare(
    recipe: Recipe, device: torch.device, raw: RawSources | None = None, begun: Format1Corpus | None = None
) -> Prepared:
    """`raw` are the recipe's rows, if they have been read. `begun` is the corpus of a run that began in format 1."""
    raw = raw or read_sources(recipe)
    config = load_config(recipe)
    raw = without_placeholders(recipe, raw, config.all_tasks())
    trained_before = begun.training_rows if begun else []
    corpus = build_corpus(recipe, raw, begun.tasks if begun else config.all_tasks(), trained_before)
    model, tokenizer = load_model(recipe, config, corpus.tasks, began_in_format_1=begun is not None)
    tokenize = RowTokenizer(tokenizer, model.config.max_tokens)
    for sources in raw.values():
        for key, source in sources.items():
            if key != "test":
                require_readable(tokenize, source.rows, source.table)
    is_frozen = freeze(model, recipe)
    streams = StreamBuilder(recipe, corpus, model, tokenizer).build()
    plan = Plan([stream.supply for stream in streams], recipe)

    # Each training set with the rows of it that the plan draws. Their streams come first.
    drawn = [
        (stream.objective, np.unique(order))
        for stream, order in zip(streams, plan.orders, strict=True)
        if isinstance(stream.objective, Supervised)
    ]
    teacher_digest = _add_teaching(recipe, corpus, drawn, device)
    vectors: Vectors = {}
    if is_frozen:
        # Done now, in a fixed order, so that a continued run gets the same vectors to the last bit.
        logger.info(f"The frozen encoder reads {sum(len(rows) for _, rows in drawn):,} training rows once.")
        predictor = RememberingPredictor(model.to(device), tokenizer, vectors)
        for objective, rows in drawn:
            for tokens in (objective.tokens, objective.swapped):
                if tokens is not None:
                    predictor.encode(texts_of(objective.task, tokens[rows], model.config), objective.task.pooling)
        model.cpu()

    train_samples = {
        part.task.name: part.examples[rows].sample(recipe.evaluation.train_rows, recipe.seed)
        for part, (_, rows) in zip(corpus.training, drawn, strict=True)
        if recipe.evaluation.train_rows and part.key == "train" and part.source.labelled
    }
    record = RunRecord(
        started_in_format=1 if begun else RUN_FORMAT,
        recipe=recipe.model_dump(mode="json"),
        sources=corpus.summaries,
        classes={name: task.labels for name, task in corpus.tasks.items() if task.labels},
        backbone_digest=model_digest(recipe.backbone) if is_local_model(recipe.backbone) else None,
        teacher_digest=teacher_digest,
        plan_digest=plan.digest(),
        steps=len(plan),
        has_checkpoints=True,
    )
    dev = {
        name: answerable(tokenize, rows.sample(recipe.evaluation.final_rows or len(rows), seed=0), f"{name}.dev")
        for name, rows in corpus.dev.items()
    }
    seen = _seen(recipe, corpus, [rows for _, rows in drawn]).with_rows(fingerprints(trained_before))
    return Prepared(model, tokenizer, streams, plan, dev, train_samples, record, seen, vectors if is_frozen else None)


def _seen(recipe: Recipe, corpus: Corpus, drawn: list[np.ndarray]) -> SeenRows:
    """The rows that the plan draws, all rows of a task that an objective reads, and those that the backbone saw."""
    read_whole = {task for objective in recipe.objectives.values() for task in objective.tasks or recipe.tasks}
    parts = [
        part.fingerprints if part.task.name in read_whole else part.fingerprints[rows]
        for part, rows in zip(corpus.training, drawn, strict=True)
    ]
    return (read_seen(recipe.backbone) or SeenRows()).with_rows(np.concatenate(parts))


def _add_teaching(
    recipe: Recipe, corpus: Corpus, drawn: list[tuple[Supervised, np.ndarray]], device: torch.device
) -> str | None:
    """Give the teacher's outputs to the objectives that it teaches. Returns the teacher's digest."""
    spec = recipe.distillation
    taught = (spec.tasks or list(corpus.tasks)) if spec else []
    for part in corpus.training:
        if not part.source.labelled and part.task.name not in taught:
            raise MinBertError(f"tasks.{part.name} has no labels, so it needs a teacher under `distillation`.")
    if spec is None:
        return None
    teacher = Teacher(spec.teacher, device, choose_dtype(recipe.precision, device))
    for name in taught:
        teacher.check(corpus.tasks[name])
    for part, (objective, rows) in zip(corpus.training, drawn, strict=True):
        if part.task.name in taught:
            logits = np.full((len(part.examples), part.task.outputs), np.nan, np.float32)
            logits[rows] = teacher.logits(part.task, part.examples[rows].rows)
            objective.teaching = Teaching(logits, spec.weight, spec.temperature)
    return teacher.digest
