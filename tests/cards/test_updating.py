"""A card's licence, before and after the run."""

import pytest
from huggingface_hub import ModelCard

from minbert_hf import MinBertError, Recipe


def test_a_licence_is_checked_before_training(fit, tmp_path):
    with pytest.raises(MinBertError, match=r"Did you mean 'apache-2\.0'"):
        fit("license=Apache 2.0")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("first", [[], ["license=mit", "notes=Old note."]])
def test_a_finished_runs_card_follows_its_licence_and_keeps_the_authors_words(fit, tmp_path, first):
    last, card = (
        ["license=apache-2.0", "notes=New note.", "tasks.sentiment.train.credit=Our shop"],
        tmp_path / "run/README.md",
    )
    fit(*first)
    card.write_text(card.read_text().replace("## Usage", "My own words.\n\n## Usage"))
    fit(*last)
    fit(*last, output="fresh")
    updated, fresh = ModelCard.load(card), ModelCard.load(tmp_path / "fresh/README.md")
    assert updated.data.license == Recipe.load(tmp_path / "run/recipe.yaml").license == "apache-2.0"
    assert updated.text == fresh.text.replace("## Usage", "My own words.\n\n## Usage")
