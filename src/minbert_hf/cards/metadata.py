"""The parts of a card's metadata that the Hub shows: widget examples and `model-index` results."""

from collections.abc import Mapping, Sequence
from typing import Any

from huggingface_hub import EvalResult

from minbert_hf.cards.kinds import bars, card_text_of
from minbert_hf.evaluation import embeddings
from minbert_hf.evaluation.metrics import Metrics
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.recipes import course
from minbert_hf.recipes.publishing import origin, public_origin
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.storage.slugs import slugs


def classification_widget(predictor: Predictor, task: Task) -> dict[str, Any]:
    """The examples of a one-text `task`, with the real answers of `predictor`."""
    about = card_text_of(task)
    texts = task.shown_examples()
    examples = []
    for text, answer in zip(texts, predictor.predict(task.name, texts), strict=True):
        if "problem" not in answer:
            output = about.widget_output(answer)
            examples.append({"text": text, "output": output} if output else {"text": text})
    return {"pipeline_tag": about.pipeline, "widget": examples}


def similarity_widget(predictor: Predictor, sentences: Sequence[str]) -> dict[str, Any]:
    """The cosine of the first of `sentences` with each other one, by the embeddings of `predictor`."""
    source, *others = sentences
    vectors = predictor.embed(sentences, normalize=True)
    cosines = (vectors[1:] @ vectors[0]).tolist()
    example = {"source_sentence": source, "sentences": others, "output": bars(zip(others, cosines, strict=True))}
    return {"pipeline_tag": "sentence-similarity", "widget": [example]}


def eval_results(metrics: Mapping[str, Metrics], tasks: Mapping[str, Task], recipe: Recipe) -> list[EvalResult]:
    """An entry for each of the dev `metrics` that a run of `recipe` got. They are by the names of the `tasks`."""
    return [
        EvalResult(
            task_type="sentence-similarity"
            if name.startswith(embeddings.PREFIX)
            else card_text_of(tasks[task]).pipeline,
            task_name=task,
            **_dev_dataset(recipe, task, slug),
            metric_type=name,
            metric_name=f"{task}: {name}",  # results are grouped by dataset, and two tasks may read the same one
            metric_value=round(value, 4),
        )
        for task, slug in slugs(metrics).items()
        for name, value in metrics[task].items()
    ]


def _dev_dataset(recipe: Recipe, task: str, slug: str) -> dict[str, Any]:
    """Only a whole split of a Hub dataset is named as one, since the Hub lists the score under that dataset."""
    dev = recipe.tasks[task].dev
    name = {"dataset_name": public_origin(origin(dev, recipe))}
    if dev and course.resolved(dev, recipe).hub:
        return name | {"dataset_type": dev.hub, "dataset_config": dev.subset, "dataset_split": dev.hub_split("dev")}
    return name | {"dataset_type": slug, "dataset_split": "validation"}
