"""The demo page in headless Chromium."""

import csv
import re
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from support import tickets, tiny
from support.workers import free_port

from minbert_hf import Predictor, Recipe, train

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")


@pytest.fixture(scope="module")
def model(models, tmp_path_factory):
    """The three usual tasks, with one for tags and one for spans."""
    home = tmp_path_factory.mktemp("demo")
    settings = {"tasks": ["topics", "things"], "epochs": 12, "freeze": "nothing", "optimizer": {"lr": 1e-2}}
    train(Recipe.load(tickets.save_recipe(home, models["bert"], 160, **settings)), home / "model")
    return home / "model"


@pytest.fixture(scope="module")
def page(model):
    port = free_port()
    command = ["-u", "-c", "from minbert_hf.cli import main; main()", "demo", model, "--port", port, "--no-browser"]
    with subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any(f"http://127.0.0.1:{port}" in line for line in server.stdout)
            with sync_playwright() as playwright:
                page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
                page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", lambda route: route.abort())
                page.goto(f"http://127.0.0.1:{port}")
                expect.set_options(timeout=30_000)
                yield page
        finally:
            server.terminate()


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.locator("[role=tabpanel]:visible")


def test_an_example_shows_class_probabilities(page, model):
    panel, example = tab(page, "One text"), "The parcel came today."
    panel.get_by_role("button", name=example).click()
    (answer,) = Predictor.from_pretrained(model).predict("sentiment", [example])
    for label, probability in answer["probabilities"].items():
        expect(panel.get_by_test_id(f"{label}-confidence-set")).to_contain_text(f"{probability:.0%}")


def test_spans_are_highlighted_beside_the_other_answers_and_markup_stays_text(page):
    panel = tab(page, "One text")
    panel.get_by_label("Text", exact=True).fill("great dog film 👍 <b>okay</b>")
    panel.get_by_role("button", name="Predict").click()
    expect(panel.get_by_label("topics")).to_have_value(re.compile("animal"))
    expect(panel.get_by_text(re.compile(r"^\s*dog\s*animal\s*$", re.IGNORECASE)).first).to_be_visible()
    expect(panel.locator("b")).to_have_count(0)


def test_a_pair_gets_its_score(page, model):
    panel = tab(page, "Two texts")
    panel.get_by_label("First text").fill("the cat")
    panel.get_by_label("Second text").fill("a dog")
    panel.get_by_role("button", name="Predict").click()
    (answer,) = Predictor.from_pretrained(model).predict("similarity", [("the cat", "a dog")])
    expect(panel.get_by_label("similarity (0 to 5)")).to_have_value(f"{round(answer['score'], 2):g}")


def test_an_upload_is_answered_and_its_markup_stays_text(page, model, tmp_path):
    rows = [["text", "text_pair"], ["<b>cat</b>", "dog"], ["=1+1", "rain"]]
    panel = tab(page, "Two texts")
    panel.locator("input[type=file]").first.set_input_files(tiny.write_csv(tmp_path / "pairs.csv", rows))
    expect(panel.get_by_text("<b>cat</b>").last).to_be_visible()
    with page.expect_download() as download:
        panel.locator("a[download='predictions.csv']").click()
    with download.value.path().open(encoding="utf-8-sig") as file:
        written = [(row["text"], row["paraphrase.label"]) for row in csv.DictReader(file)]
    labels = [answer["label"] for answer in Predictor.from_pretrained(model).predict("paraphrase", rows[1:])]
    assert written == list(zip(["<b>cat</b>", "'=1+1"], labels, strict=True))


def test_a_bad_upload_gets_a_message(page, tmp_path):
    path = tiny.write_csv(tmp_path / "odd.csv", [["<i>what</i>", "who"], ["a", "b"]])
    tab(page, "One text").locator("input[type=file]").first.set_input_files(path)
    expect(page.get_by_text("Its columns are: '<i>what</i>', 'who'")).to_be_visible()
