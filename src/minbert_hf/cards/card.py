"""The cards of a model and of its exports, from the templates beside this file."""

import re
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from huggingface_hub import ModelCard, ModelCardData

from minbert_hf.cards import markup
from minbert_hf.cards.kinds import card_text_of
from minbert_hf.cards.metadata import classification_widget, eval_results, similarity_widget
from minbert_hf.cards.names import CONFUSION_CAPTION, CURVES_CAPTION, CURVES_FILE, confusion_files
from minbert_hf.evaluation import embeddings
from minbert_hf.evaluation.caveats import caveat_for_run
from minbert_hf.evaluation.metrics import Metrics
from minbert_hf.evaluation.record import RunRecord, TaskResult
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import STAND_IN_TEXTS, Task
from minbert_hf.recipes.publishing import for_publication, is_local_model, public_origin
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.storage.atomic import staged
from minbert_hf.storage.model_folder import CARD_FILE

TEMPLATES = Path(__file__).with_name("templates")
# A card's code runs in its own folder. `for_repo` points it at the Hub.
MODEL_LINE = 'MODEL = "."  # this folder'


def write_card(predictor: Predictor, record: RunRecord | None, folder: Path) -> None:
    """Write the card of a multitask model into `folder`, with the plots of its run if there is a `record`."""
    cards = Cards(predictor, record)
    with staged(folder) as staging:
        cards.draw_plots(staging)
        cards.model().save(staging / CARD_FILE)


def for_repo(card: ModelCard, repo: str) -> ModelCard:
    """The same `card`, with its code and its results naming the Hub's `repo`."""
    card.text = re.sub(f"(?m)^{re.escape(MODEL_LINE)}", f"MODEL = {markup.code(repo)}", card.text)
    if card.data.get("eval_results"):
        card.data["model_name"] = repo.rpartition("/")[2]
    return card


class Cards:
    """Each card that a model can have.

    Args:
        predictor: The model, which answers the widgets' examples.
        record: That of its run. Without one, a card has no results and no training data.
    """

    def __init__(self, predictor: Predictor, record: RunRecord | None) -> None:
        self.predictor = predictor
        self.record = record
        self.recipe = Recipe.from_record(record.recipe) if record else None
        self.results = record.results if record else {}
        self._has_curves = not (self.recipe and self.recipe.evaluation.folds)  # folds are scored only at their end
        self.tasks = list(predictor.tasks.values())
        pairs = [example for task in self.tasks if task.pair for example in task.examples]
        self.sentences = list(dict.fromkeys(text for pair in pairs[-2:] or [STAND_IN_TEXTS] for text in pair))

    def model(self) -> ModelCard:
        """The card of the multitask model itself."""
        default = self.predictor.task()
        if default.pair:
            widget = similarity_widget(self.predictor, self.sentences)
        else:
            widget = classification_widget(self.predictor, default)
        metadata = {"library_name": "transformers", "tags": ["minbert", "multitask", "sentence-transformers"], **widget}
        metrics = {name: result.metrics for name, result in self.results.items()}
        recipe_yaml = for_publication(self.recipe).to_yaml() if self.recipe else None
        auto_classes = sorted({card_text_of(task).auto_class for task in self.tasks})
        values = {"plots": self._plots(), "recipe_yaml": recipe_yaml, "auto_classes": auto_classes}
        return self._render("model.md", metadata, metrics, **values)

    def classifier(self, task: Task) -> ModelCard:
        """The card of the stock export of one `task`."""
        widget = {"pipeline_tag": "text-classification", "inference": False}  # a widget sends one text, never a pair
        if not task.pair:
            widget = classification_widget(self.predictor, task)
        return self._of_one_task("classifier.md", {"library_name": "transformers", **widget}, task)

    def sentence_classifier(self, task: Task) -> ModelCard:
        """The card of the sentence-transformers export of one `task`. The Hub would take it for an embedding."""
        metadata = {"library_name": "sentence-transformers", "pipeline_tag": "text-classification", "inference": False}
        return self._of_one_task("sentence_classifier.md", metadata, task)

    def embeddings(self) -> ModelCard:
        """The card of the stock export of the encoder."""
        metadata = {"library_name": "sentence-transformers", **similarity_widget(self.predictor, self.sentences)}
        metrics = {name: values for name, values in self._metrics(of_embeddings=True).items() if values}
        tasks = [task for task in self.tasks if task.name in metrics]
        return self._render("embeddings.md", metadata, metrics, tasks=tasks)

    def onnx(self, agreement: dict[str, Any]) -> ModelCard:
        """The card of an ONNX export. It has the export's `agreement`, and none of the torch model's scores."""
        values = {
            "agreement": agreement,
            "graph_texts": _graph_texts,
            "has_token_types": "token_type_ids" in self.predictor.tokenizer.model_input_names,
            "max_embedded_tokens": self.predictor.max_embedded_tokens,
        }
        return self._render("onnx.md", {"tags": ["minbert", "multitask", "onnx"]}, {}, **values)

    def draw_plots(self, folder: Path) -> None:
        """Draw the plots that the model's card shows, below `folder`."""
        if self.record is None:
            return
        from minbert_hf.evaluation.plots import plot_confusion, plot_curves

        metric_names = {name: result.metric for name, result in self.results.items()}
        if self._has_curves:
            plot_curves(self.record.history, metric_names, folder / CURVES_FILE)
        for name, path in confusion_files(self.record).items():
            classes = self.predictor.tasks[name].output.names(name)
            plot_confusion(np.array(self.results[name].confusion), classes, name, folder / path)

    def _of_one_task(self, template: str, metadata: dict[str, Any], task: Task) -> ModelCard:
        metrics = {name: values for name, values in self._metrics(of_embeddings=False).items() if name == task.name}
        return self._render(template, metadata, metrics, task=task)

    def _plots(self) -> dict[str, str]:
        """Each plot's path and its caption."""
        if self.record is None:
            return {}
        matrices = {path: f"{CONFUSION_CAPTION} {name}" for name, path in confusion_files(self.record).items()}
        return {CURVES_FILE: CURVES_CAPTION, **matrices} if self._has_curves else matrices

    def _metrics(self, of_embeddings: bool) -> dict[str, Metrics]:
        """By task, the metrics of its head, or those of the embeddings on its pairs."""
        return {
            task: {
                name: value
                for name, value in result.metrics.items()
                if name.startswith(embeddings.PREFIX) == of_embeddings
            }
            for task, result in self.results.items()
        }

    def _render(self, template: str, metadata: dict[str, Any], metrics: dict[str, Metrics], **values: Any) -> ModelCard:
        data = ModelCardData(**self._run_metadata(metrics), **metadata)
        environment = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATES), trim_blocks=True)
        environment.filters |= {"text": markup.text, "code": markup.code, "fenced": markup.fenced}
        environment.tests |= {"calibrated": lambda name: self.results[name].temperature is not None}
        shared = {
            "config": self.predictor.config,
            "max_tokens": self.predictor.max_tokens,
            "tasks": self.tasks,
            "record": self.record,
            "recipe": self.recipe,
            "backbone": data.base_model,
            "caveat": caveat_for_run(self.predictor.config, self.recipe) if self.recipe else None,
            "model_line": MODEL_LINE,
            "sentences": self.sentences,
            "public_origin": public_origin,
            "about": card_text_of,
            "arguments": _tokenizer_arguments,
            "scores": lambda task: _listed(metrics[task], self.results[task]),
        }
        body = environment.get_template(template).render(shared | values)
        return ModelCard(f"---\n{data.to_yaml()}\n---\n\n{body.strip()}\n")

    def _run_metadata(self, metrics: dict[str, Metrics]) -> dict[str, Any]:
        if self.record is None or self.recipe is None:
            return {}
        datasets = {source.hub for source in self.record.sources.values() if source.hub and source.role == "train"}
        return {
            "base_model": None if is_local_model(self.recipe.backbone) else self.recipe.backbone,
            "datasets": sorted(datasets) or None,
            "license": self.recipe.license,
            "eval_results": eval_results(metrics, self.predictor.tasks, self.recipe) or None,
            "model_name": "minBERT" if metrics else None,
        }


def _listed(metrics: Metrics, result: TaskResult) -> str:
    shown = {name: f"{name} {value:.3f}" for name, value in metrics.items()}
    if result.interval and result.metric in shown:
        shown[result.metric] += " (95%: {:.3f} to {:.3f})".format(*result.interval)
    return markup.text(", ".join(shown.values()))


def _tokenizer_arguments(task: Task) -> str:
    example = task.shown_examples()[0]
    texts = example if task.pair else [example]
    return ", ".join(map(markup.code, texts))


def _graph_texts(task: Task) -> str:
    """One example of `task`, as the list that `encode_batch` of the tokenizers library takes."""
    arguments = _tokenizer_arguments(task)
    return f"[({arguments})]" if task.pair and not task.siamese else f"[{arguments}]"
