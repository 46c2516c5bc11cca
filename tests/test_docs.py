"""The manual's examples run, and its reference is complete."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from markdown_it import MarkdownIt
from peft import PeftModel
from pydantic import BaseModel
from support import tickets

from minbert_hf import MinBertForMultitask, Predictor, Recipe
from minbert_hf.recipes import sections

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return [(token.info, token.content) for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]


def test_the_tutorial_runs(minbert, backbones, tmp_path, monkeypatch):
    """As printed, but for a tiny backbone in place of the one that it downloads."""
    monkeypatch.chdir(shutil.copytree(ROOT / "docs/tutorial", tmp_path / "tutorial"))
    shutil.copytree(backbones["bert"], "sentence-transformers/all-MiniLM-L6-v2")
    commands = 0
    for language, content in blocks(ROOT / "docs/tutorial.md"):
        if language == "yaml":
            assert content in [path.read_text() for path in Path().glob("*.yaml")]
        if language == "python":
            exec(content, {})
        if language == "json":
            assert json.loads(content) in map(json.loads, Path("tickets.jsonl").read_bytes().splitlines())
        for line in content.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line)
            if program == "minbert":
                result, commands = minbert(*arguments), commands + 1
                assert result.code == 0, result.err
    assert commands == 5
    routed = pd.read_excel("routed.xlsx", dtype=str)
    assert routed["Ticket"].tolist() == pd.read_csv("new-tickets.csv", dtype=str, sep=";")["Ticket"].tolist()
    old, new = (Predictor.from_pretrained(f"runs/{name}") for name in ("support", "urgency"))
    assert list(new.tasks) == ["queue", "topics", "mentions", "urgent"]
    assert {"queue.label", "topics.labels", "mentions.spans"} < set(routed)
    assert new.predict_all(routed["Message"], list(old.tasks)) == tickets.rounded(old.predict_all(routed["Message"]))


def run_examples(page, model, folder, monkeypatch):
    """Returns the names that the page's Python blocks define."""
    monkeypatch.chdir(folder)
    shutil.copytree(model, "runs/quickstart")
    shutil.copytree(model, "runs/support")
    names = {}
    for language, content in blocks(ROOT / page):
        if language == "python":
            exec(content, names)
    return names


@pytest.mark.parametrize("page", ["README.md", "docs/using.md", "docs/onnx.md"])
def test_python_examples_run(page, model, tmp_path, monkeypatch):
    assert isinstance(run_examples(page, model, tmp_path, monkeypatch)["predictor"], Predictor)


def test_every_recipe_field_is_documented():
    page = (ROOT / "docs/recipes.md").read_text()
    models = [Recipe, *(one for one in vars(sections).values() if isinstance(one, type) and issubclass(one, BaseModel))]
    assert [name for model in models for name in model.model_fields if not re.search(rf"[`.]{name}[`.]", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("model_cards/*/recipe.yaml")), ids=lambda path: path.parent.name)
def test_a_reference_model_was_trained_with_todays_recipe_and_its_scores_are_the_published_ones(path):
    trained, built_in = Recipe.load(path), Recipe.load(path.parent.name)
    unlike = {"data_dir", "distillation", "embeddings"}  # the last changes no weight
    built_in = built_in.filled(built_in.objective_poolings("mean"))
    assert trained.model_dump(exclude=unlike) == built_in.model_dump(exclude=unlike)
    tasks = json.loads(path.with_name("metrics.json").read_text())["tasks"]
    scores = " | ".join(f"{values.get('accuracy', values.get('pearson')):.3f}" for values in tasks.values())
    assert all(scores in (ROOT / page).read_text() for page in ("README.md", "docs/results.md"))


def test_the_lora_example_trains_the_head_and_the_attributions_are_of_the_models_answer(model, tmp_path, monkeypatch):
    names = run_examples("docs/using.md", model, tmp_path, monkeypatch)
    adapted, words = names["adapted"], names["words"]
    optimizer = torch.optim.SGD([weights for weights in adapted.parameters() if weights.requires_grad], lr=1)
    adapted(**words, labels=torch.tensor([0])).loss.backward()
    optimizer.step()
    adapted.save_pretrained(tmp_path / "adapter")
    start = MinBertForMultitask.from_pretrained(model)
    merged = PeftModel.from_pretrained(
        MinBertForMultitask.from_pretrained(model), tmp_path / "adapter"
    ).merge_and_unload()
    torch.testing.assert_close(merged(**words).logits, adapted.eval()(**words).logits, atol=1e-5, rtol=0)
    changed = [
        name for name, tensor in merged.state_dict().items() if not torch.equal(tensor, start.state_dict()[name])
    ]
    assert {name.split(".")[1] for name in changed} == {"encoder", "task_sentiment"}

    torch.testing.assert_close(names["logits"], start(**words).logits)
    assert names["attributions"].shape == words.input_ids.shape
    assert names["attributions"].all()
