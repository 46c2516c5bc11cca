"""The demo page in headless Chromium."""

import csv
import re
import shutil
import socket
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
        panel.locator("a[download='pairs-predictions.csv']").click()
    with download.value.path().open(encoding="utf-8-sig") as file:
        written = [(row["text"], row["paraphrase.label"]) for row in csv.DictReader(file)]
    labels = [answer["label"] for answer in Predictor.from_pretrained(model).predict("paraphrase", rows[1:])]
    assert written == list(zip(["<b>cat</b>", "'=1+1"], labels, strict=True))


def upload(page, path):
    page.reload()
    panel = tab(page, "One text")
    panel.locator("input[type=file]").first.set_input_files(path)
    return panel


def choose(panel, label, value):
    panel.get_by_label(label).click()
    panel.page.get_by_role("option", name=value).click()


def test_a_bad_upload_gets_a_message(page, tmp_path):
    panel = upload(page, tiny.write_csv(tmp_path / "odd.csv", [["<i>what</i>", "who"], ["a", "b"]]))
    expect(panel.get_by_role("alert")).to_contain_text("Its columns are: '<i>what</i>', 'who'")


def test_the_encoding_and_the_column_are_chosen_on_the_page(page, tmp_path):
    path = tmp_path / "export.csv"
    path.write_bytes("id;Kunde;Meinung\r\n1;Müller;Schöner Film\r\n".encode("cp1252"))
    panel = upload(page, path)
    expect(panel.get_by_role("alert")).to_have_text(re.compile("^export.csv is not utf-8 text.*“Encoding”"))
    choose(panel, "Encoding", "cp1252")
    expect(panel.get_by_role("alert")).to_contain_text("“Text column”")
    choose(panel, "Text column", "Meinung")
    expect(panel.get_by_role("cell", name="Schöner Film")).to_be_visible()
    expect(panel.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize(("name", "cause"), [("photo.png", "is not a table"), ("book.xlsx", "not a whole .xlsx")])
def test_what_is_no_table_is_named_with_the_formats(page, tmp_path, name, cause):
    (tmp_path / name).write_bytes(b"\x89PNG\r\n\x1a\n\xff")
    expect(upload(page, tmp_path / name).get_by_role("alert")).to_have_text(re.compile(f"^{name}.*{cause}.*takes CSV"))


def test_a_second_upload_never_gets_the_answers_of_the_first(page, tmp_path):
    many = tiny.write_csv(tmp_path / "many.csv", [["text"], *([f"dull book {n} " * 9] for n in range(40_000))])
    panel = upload(page, many)
    expect(panel.get_by_text(re.compile(r"/40k rows"))).to_be_visible()
    panel.get_by_label("Clear").first.click()
    few = tiny.write_csv(tmp_path / "few.csv", [["text"], ["lovely cat"], ["okay"]])
    panel.locator("input[type=file]").first.set_input_files(few)
    expect(panel.get_by_text("First 2 of 2 rows")).to_be_visible()
    page.wait_for_timeout(1500)
    expect(panel.locator("a[download$='predictions.csv']")).to_have_attribute("download", "few-predictions.csv")
    expect(panel.get_by_role("cell", name="lovely cat")).to_be_visible()


def test_a_long_text_and_its_answers_fit_a_phone(page, tmp_path):
    page.set_viewport_size({"width": 375, "height": 700})
    panel = upload(page, tiny.write_csv(tmp_path / "reviews.csv", [["text"], ["a lovely film about a cat. " * 20]]))
    answers = panel.get_by_role("cell", name=re.compile(r"sentiment: \w+ \(\d+%\)"))
    expect(answers).to_be_visible()
    box = answers.bounding_box()
    page.set_viewport_size({"width": 1280, "height": 720})
    assert box["x"] + box["width"] <= 375


def test_half_a_pair_and_a_cut_one_are_said(page):
    page.reload()
    panel = tab(page, "Two texts")
    expect(panel).to_contain_text("similarity: a score from 0 (lowest) to 5 (highest)")
    panel.get_by_label("First text").fill("cat " * 100)
    panel.get_by_label("Second text").fill("dog")
    panel.get_by_role("button", name="Predict").click()
    expect(panel.get_by_role("alert")).to_contain_text("only 64 tokens of it were read for: paraphrase, similarity")
    panel.get_by_label("Second text").fill("")
    panel.get_by_role("button", name="Predict").click()
    expect(panel.get_by_role("alert")).to_contain_text("a text is empty")
    expect(panel.get_by_label("similarity (0 to 5)")).to_have_value("")


def test_the_page_names_the_model_and_its_scores(page):
    expect(page.get_by_role("heading", name="model", exact=True)).to_be_visible()
    expect(tab(page, "One text")).to_contain_text(
        re.compile(r"On 30 rows that it had not seen, its \w*f1 is [01]\.\d{3}")
    )


def test_a_busy_port_is_named(minbert, model):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "Choose another --port" in minbert("demo", model, "--port", busy.getsockname()[1]).err
