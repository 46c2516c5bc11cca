"""Model cards, written from a run's own record."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from huggingface_hub import EvalResult, ModelCard, ModelCardData

from minbert_hf.data.atomic import staged
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.hub import markup
from minbert_hf.hub.folder import CARD_FILE, PLOT_FOLDER, TEMPLATES, slugs
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.recipe import Recipe

# A card's code runs in its own folder. `for_repo` points it at the Hub.
MODEL_LINE = 'MODEL = "."  # this folder'
LISTED_CLASSES = 30


def write_card(predictor: Predictor, record: RunRecord | None, folder: Path) -> None:
    """The card of a multitask model, with its plots."""
    cards = Cards(predictor, record)
    with staged(folder) as staging:
        cards.model(cards.draw_plots(staging)).save(staging / CARD_FILE)


def for_repo(card: ModelCard, repo: str) -> ModelCard:
    card.text = re.sub(f"(?m)^{re.escape(MODEL_LINE)}", f"MODEL = {markup.code(repo)}", card.text)
    if card.data.get("eval_results"):
        card.data["model_name"] = repo.rpartition("/")[2]
    return card


@dataclass
class Cards:
    predictor: Predictor
    record: RunRecord | None

    def __post_init__(self) -> None:
        self.tasks = list(self.predictor.tasks.values())
        self.recipe = Recipe.from_record(self.record.recipe) if self.record else None
        self.results = self.record.results if self.record else {}
        pairs = [example for task in self.tasks if task.pair for example in task.examples]
        pairs = pairs[-2:] or Task("stand-in", range=(0, 1), pair=True).shown_examples()
        self.sentences = list(dict.fromkeys(text for pair in pairs for text in pair))

    def model(self, plots: dict[str, str]) -> ModelCard:
        default = self.predictor.task()
        widget = self._similarity_widget() if default.pair else self._classification_widget(default)
        metadata = {"library_name": "transformers", "tags": ["minbert", "multitask", "sentence-transformers"], **widget}
        metrics = {name: result.metrics for name, result in self.results.items()}
        recipe_yaml = self.recipe.without_paths().to_yaml() if self.recipe else None
        return self._render("model.md", metadata, metrics, plots=plots, recipe_yaml=recipe_yaml)

    def classifier(self, task: Task) -> ModelCard:
        no_widget = {"pipeline_tag": "text-classification", "inference": False}
        metadata = {"library_name": "transformers", **(no_widget if task.pair else self._classification_widget(task))}
        metrics = {name: values for name, values in self._metrics(embeddings=False).items() if name == task.name}
        return self._render("classifier.md", metadata, metrics, task=task)

    def embeddings(self) -> ModelCard:
        metadata = {"library_name": "sentence-transformers", **self._similarity_widget()}
        metrics = {name: values for name, values in self._metrics(embeddings=True).items() if values}
        return self._render("embeddings.md", metadata, metrics, tasks=[t for t in self.tasks if t.name in metrics])

    def onnx(self, agreement: dict[str, Any]) -> ModelCard:
        """It lists no scores, since the run's are those of the float32 model."""
        return self._render("onnx.md", {"tags": ["minbert", "multitask", "onnx"]}, {}, agreement=agreement)

    def draw_plots(self, folder: Path) -> dict[str, str]:
        """Each plot's path within `folder`, and its description."""
        if self.record is None:
            return {}
        from minbert_hf.evaluation.plots import plot_confusion, plot_curves

        plots = {f"{PLOT_FOLDER}/curves.png": "Dev scores and losses during training"}
        metrics = {name: result.metric for name, result in self.results.items()}
        plot_curves(self.record.history, metrics, folder / next(iter(plots)))
        for name, slug in slugs(self.results).items():
            if counts := self.results[name].confusion:
                path = f"{PLOT_FOLDER}/confusion-{slug}.png"
                plot_confusion(np.array(counts), self.predictor.tasks[name].labels or [], name, folder / path)
                plots[path] = f"Confusion matrix of {name}"
        return plots

    def _metrics(self, embeddings: bool) -> dict[str, dict[str, float]]:
        return {
            task: {name: value for name, value in result.metrics.items() if name.startswith("embedding_") == embeddings}
            for task, result in self.results.items()
        }

    def _classification_widget(self, task: Task) -> dict[str, Any]:
        widget, texts = [], task.shown_examples()
        for text, answer in zip(texts, self.predictor.predict(task.name, texts), strict=True):
            scores = answer.get("probabilities", {task.name: answer["score"]})
            widget.append({"text": text, "output": _output(sorted(scores.items(), key=lambda item: -item[1])[:5])})
        return {"pipeline_tag": "text-classification", "widget": widget}

    def _similarity_widget(self) -> dict[str, Any]:
        source, *others = self.sentences
        vectors = self.predictor.embed(self.sentences, normalize=True)
        output = _output(list(zip(others, (vectors[1:] @ vectors[0]).tolist(), strict=True)))
        widget = [{"source_sentence": source, "sentences": others, "output": output}]
        return {"pipeline_tag": "sentence-similarity", "widget": widget}

    def _eval_results(self, metrics: dict[str, dict[str, float]]) -> list[EvalResult]:
        sources = self.record.sources if self.record else {}
        return [
            EvalResult(
                task_type="text-classification" if not name.startswith("embedding_") else "sentence-similarity",
                task_name=task,
                dataset_type=(dev := sources[f"{task}.dev"]).hub or slug,
                dataset_name=dev.origin,
                dataset_config=slug,  # results are grouped by dataset, and two tasks may read the same one
                dataset_split="validation",
                metric_type=name,
                metric_value=round(value, 4),
            )
            for task, slug in slugs(metrics).items()
            for name, value in metrics[task].items()
        ]

    def _render(
        self, template: str, metadata: dict[str, Any], metrics: dict[str, dict[str, float]], **values: Any
    ) -> ModelCard:
        recipe, sources = self.recipe, self.record.sources.values() if self.record else ()
        data = ModelCardData(
            base_model=recipe.backbone if recipe and not Path(recipe.backbone).is_absolute() else None,
            datasets=sorted({source.hub for source in sources if source.hub and source.role == "train"}) or None,
            license=recipe.license if recipe else None,
            eval_results=self._eval_results(metrics) or None,
            model_name="minBERT" if metrics else None,
            **metadata,
        )
        environment = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATES), trim_blocks=True)
        environment.filters |= {"text": markup.text, "code": markup.code, "fenced": markup.fenced}
        shared = {
            "config": self.predictor.config,
            "max_tokens": self.predictor.max_tokens,
            "tasks": self.tasks,
            "record": self.record,
            "recipe": recipe,
            "backbone": recipe.without_paths().backbone if recipe else None,
            "model_line": MODEL_LINE,
            "sentences": self.sentences,
            "answer": _describe_answer,
            "arguments": _tokenizer_arguments,
            "scores": lambda task: markup.text(", ".join(f"{k} {v:.3f}" for k, v in metrics[task].items())),
        }
        body = environment.get_template(template).render(shared | values)
        return ModelCard(f"---\n{data.to_yaml()}\n---\n\n{body.strip()}\n")


def _output(scores: list[tuple[str, float]]) -> list[dict[str, Any]]:
    return [{"label": label, "score": round(score, 4)} for label, score in scores]


def _describe_answer(task: Task) -> str:
    if task.range:
        return f"a score from {task.range[0]:g} to {task.range[1]:g}"
    names = ", ".join(map(markup.text, (task.labels or [])[:LISTED_CLASSES]))
    return f"one of {task.outputs:,} classes: {names}{', ...' if task.outputs > LISTED_CLASSES else ''}"


def _tokenizer_arguments(task: Task) -> str:
    example = task.shown_examples()[0]
    return ", ".join(map(markup.code, example if task.pair else [example]))
