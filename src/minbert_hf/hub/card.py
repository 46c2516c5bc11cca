"""Model cards, written from a run's own record."""

import difflib
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from huggingface_hub import EvalResult, ModelCard, ModelCardData

from minbert_hf.data.atomic import staged, write_text
from minbert_hf.data.sources import hub_split, local_file
from minbert_hf.evaluation.caveats import reads_quora
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.hub import markup
from minbert_hf.hub.folder import CARD_FILE, CURVES_FILE, TEMPLATES, plot_files, slugs
from minbert_hf.hub.migrations import has_format_1_card, without_local_names
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.recipes.publishing import for_publication, is_local_model, public_origin
from minbert_hf.recipes.recipe import Recipe

logger = logging.getLogger(__name__)

# A card's code runs in its own folder. `for_repo` points it at the Hub.
MODEL_LINE = 'MODEL = "."  # this folder'
LISTED_CLASSES = 30


def write_card(predictor: Predictor, record: RunRecord | None, folder: Path) -> None:
    """The card of a multitask model, with its plots."""
    cards = Cards(predictor, record)
    with staged(folder) as staging:
        cards.draw_plots(staging)
        cards.model().save(staging / CARD_FILE)


def update_card(folder: Path, old: RunRecord, new: RunRecord) -> bool:
    """Carry a new licence, note or credit into a finished run's card, and say whether there was one.

    Only the lines concerned are changed, since the author may have edited the others.
    """
    if _stated_on_card(old) == _stated_on_card(new):
        return False
    predictor, path = Predictor.from_pretrained(folder, device="cpu"), folder / CARD_FILE
    if not path.is_file():
        write_card(predictor, new, folder)
        return True
    text = path.read_text(encoding="utf-8")
    if has_format_1_card(folder):
        text = without_local_names(ModelCard(text)).content
    before, after = (Cards(predictor, record).model().content for record in (old, new))
    card = ModelCard(_with_change(text, before, after))
    if card.data.get("license") != new.recipe["license"]:
        card.data["license"] = new.recipe["license"]
    write_text(path, card.content)
    logger.info("The card now has the recipe's licence, notes and credits.")
    return True


def _stated_on_card(record: RunRecord) -> list[str | None]:
    recipe = Recipe.from_record(record.recipe)
    return [recipe.license, recipe.notes, *(source.credit for source in recipe.sources())]


def _with_change(text: str, before: str, after: str) -> str:
    """Make the change from `before` to `after` in `text`, which is an edited copy of `before`."""
    old, new, position = before.splitlines(keepends=True), after.splitlines(keepends=True), 0
    for action, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if action == "equal":
            continue
        anchor = 0  # new lines are placed by the text above them
        while not "".join(old[old_start - anchor : old_end]).strip():
            anchor += 1
        removed, added = "".join(old[old_start - anchor : old_end]), "".join(new[new_start - anchor : new_end])
        found = text.find(removed, position)
        if found < 0:
            logger.warning(f"The card was edited where it should now say {added.strip()!r:.200}. Add that by hand.")
            continue
        text = text[:found] + added + text[found + len(removed) :]
        position = found + len(added)
    return text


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

    def model(self) -> ModelCard:
        default = self.predictor.task()
        widget = self._similarity_widget() if default.pair else self._classification_widget(default)
        metadata = {"library_name": "transformers", "tags": ["minbert", "multitask", "sentence-transformers"], **widget}
        metrics = {name: result.metrics for name, result in self.results.items()}
        recipe_yaml = for_publication(self.recipe).to_yaml() if self.recipe else None
        return self._render("model.md", metadata, metrics, plots=self._plots(), recipe_yaml=recipe_yaml)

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

    def draw_plots(self, folder: Path) -> None:
        if self.record is None:
            return
        from minbert_hf.evaluation.plots import plot_confusion, plot_curves

        metrics = {name: result.metric for name, result in self.results.items()}
        plot_curves(self.record.history, metrics, folder / CURVES_FILE)
        for name, path in plot_files(self.record).items():
            counts = np.array(self.results[name].confusion)
            plot_confusion(counts, self.predictor.tasks[name].labels or [], name, folder / path)

    def _plots(self) -> dict[str, str]:
        """Each plot's path and its description, by which `linked_plots` knows it."""
        if self.record is None:
            return {}
        matrices = {path: f"Confusion matrix of {name}" for name, path in plot_files(self.record).items()}
        return {CURVES_FILE: "Dev scores and losses during training", **matrices}

    def _metrics(self, embeddings: bool) -> dict[str, dict[str, float]]:
        return {
            task: {name: value for name, value in result.metrics.items() if name.startswith("embedding_") == embeddings}
            for task, result in self.results.items()
        }

    def _classification_widget(self, task: Task) -> dict[str, Any]:
        widget, texts = [], task.shown_examples()
        for text, answer in zip(texts, self.predictor.predict(task.name, texts), strict=True):
            if "problem" in answer:
                continue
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
        return [
            EvalResult(
                task_type="text-classification" if not name.startswith("embedding_") else "sentence-similarity",
                task_name=task,
                **self._dev_dataset(task, slug),
                metric_type=name,
                metric_name=f"{task}: {name}",  # results are grouped by dataset, and two tasks may read the same one
                metric_value=round(value, 4),
            )
            for task, slug in slugs(metrics).items()
            for name, value in metrics[task].items()
        ]

    def _dev_dataset(self, task: str, slug: str) -> dict[str, Any]:
        """Only a whole split of a Hub dataset is named as one, since the Hub lists the score under that dataset."""
        assert self.recipe is not None
        dev = self.recipe.tasks[task].dev
        fields: dict[str, Any] = {"dataset_name": public_origin(dev, self.recipe)}
        if dev and dev.hub and not local_file(dev, self.recipe):
            return fields | {
                "dataset_type": dev.hub,
                "dataset_config": dev.subset,
                "dataset_split": hub_split(dev, "dev"),
            }
        return fields | {"dataset_type": slug, "dataset_split": "validation"}

    def _render(
        self, template: str, metadata: dict[str, Any], metrics: dict[str, dict[str, float]], **values: Any
    ) -> ModelCard:
        recipe, sources = self.recipe, self.record.sources.values() if self.record else ()
        backbone = recipe.backbone if recipe and not is_local_model(recipe.backbone) else None
        data = ModelCardData(
            base_model=backbone,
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
            "backbone": backbone,
            "caveat": self.predictor.config.caveat if recipe and reads_quora(recipe) else None,
            "origin": public_origin,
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
