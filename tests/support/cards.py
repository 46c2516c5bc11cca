"""Run the code on a card."""

from huggingface_hub import ModelCard
from markdown_it import MarkdownIt


def run_card(folder, monkeypatch):
    monkeypatch.chdir(folder)
    blocks = [token.content for token in MarkdownIt().parse(ModelCard.load("README.md").text) if token.info == "python"]
    for block in blocks:
        exec(block, {})
    return len(blocks)
