"""Run the code on a card."""

from huggingface_hub import ModelCard
from markdown_it import MarkdownIt


def python_blocks(folder):
    text = ModelCard.load(folder / "README.md").text
    return [token.content for token in MarkdownIt().parse(text) if token.info == "python"]


def run_card(folder, monkeypatch):
    monkeypatch.chdir(folder)
    blocks = python_blocks(folder)
    for block in blocks:
        exec(block, {})
    return len(blocks)
