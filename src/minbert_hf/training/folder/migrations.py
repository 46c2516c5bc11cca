"""Go on with a run that was stored in format 1."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import torch

from minbert_hf.data.kinds import classes_by_task
from minbert_hf.data.migrations import Format1Corpus, format_1_digest
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.model.configuration import MinBertConfig
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.vocabulary import load_tokenizer
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.storage.model_folder import CONFIG_FILE
from minbert_hf.training.folder.continuing import class_changes
from minbert_hf.training.plan import Plan

FORMAT_1_TASK_FIELDS = (
    *("name", "labels", "range", "numbered", "pair", "encoding"),
    *("pooling", "head", "features", "dropout", "examples"),
)


def format_1_data_changes(folder: Path, earlier: RunRecord, recipe: Recipe, corpus: Format1Corpus) -> list[str]:
    """As `data_changes`, for the `earlier` run in `folder`. `corpus` is what format 1 makes of the `recipe` today."""
    changes = []
    for name, source in earlier.sources.items():
        if source.digest != format_1_digest(corpus.sources[name]):
            changes.append(f"{name} ({source.origin}) changed")
    if (folder / CONFIG_FILE).is_file():  # the record had neither the classes nor a digest of the backbone
        saved = MinBertConfig.from_pretrained(folder)
        changes += class_changes(classes_by_task(saved.all_tasks()), classes_by_task(corpus.tasks))
        backbone = MinBertConfig.from_pretrained(recipe.backbone)
        if load_tokenizer(folder, saved).get_vocab() != load_tokenizer(recipe.backbone, backbone).get_vocab():
            changes.append("the backbone changed")
    if recipe.distillation and earlier.teacher_digest != _teacher_digest(recipe.distillation.teacher):
        changes.append("the teacher changed")
    return changes


def with_todays_digests(earlier: RunRecord, corpus: Format1Corpus) -> RunRecord:
    """`earlier`, whose sources are those of this `corpus`, in a form that can be compared with a new record."""
    sources = {
        name: source.model_copy(update={"digest": corpus.sources[name].digest()})
        for name, source in earlier.sources.items()
    }
    return earlier.model_copy(update={"sources": sources})


def with_format_1_plan(earlier: RunRecord, record: RunRecord, plan: Plan, recipe: Recipe) -> RunRecord:
    """`earlier`, with the digest of its plan where that can be told from today's `record` and `plan`.

    On the same rows, the plans differ only in that a loss which compares rows got batches of any size.
    """
    same_rows = all(source.digest == earlier.sources[name].digest for name, source in record.sources.items())
    if not same_rows:
        return earlier
    old_plan = Plan([replace(stream, fewest_rows=1) for stream in plan.streams], recipe)
    return earlier.model_copy(update={"plan_digest": old_plan.digest()})


def format_1_log_files(folder: Path, earlier: RunRecord) -> list[str]:
    """The trackers' files in `folder`, which the `earlier` record did not list."""
    if "tensorboard" not in earlier.recipe["trackers"]:
        return []
    return [path.relative_to(folder).as_posix() for path in folder.glob("logs/minbert/events.out.tfevents.*")]


def _teacher_digest(name: str) -> str:
    teacher = Predictor.from_pretrained(name, device="cpu")
    tasks = [{field: getattr(task, field) for field in FORMAT_1_TASK_FIELDS} for task in teacher.tasks.values()]
    content = hashlib.sha256(json.dumps([tasks, teacher.tokenizer.model_max_length]).encode())
    content.update(teacher.tokenizer.backend_tokenizer.to_str().encode())
    for tensor in teacher.backend.torch_model("teach").state_dict().values():
        content.update(tensor.flatten().view(torch.uint8).numpy().data)
    return content.hexdigest()
