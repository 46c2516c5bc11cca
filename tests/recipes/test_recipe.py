"""The schema, and the built-in recipes."""

import pytest

from minbert_hf import MinBertError, Recipe


@pytest.mark.parametrize("overrides", [[], ["optimizer.clip_norm=null", "checkpoint.every_minutes=null", "freeze=3"]])
@pytest.mark.parametrize("name", ["base", "course", "quickstart", "roberta", "small"])
def test_the_resolved_recipe_loads_as_the_same_recipe(tmp_path, name, overrides):
    recipe = Recipe.load(name, overrides)
    (tmp_path / "r.yaml").write_text(recipe.to_yaml(), encoding="utf-8")
    assert Recipe.load(tmp_path / "r.yaml") == recipe


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("bach_size=3", "unknown key 'bach_size'. Did you mean 'batch_size'"),
        ("optimizer.warm_up=0", "optimizer: unknown key 'warm_up'. Did you mean 'warmup'"),
        ("lr=1e-4", "Did you mean 'optimizer.lr'"),
        ("tasks.sentiment.train.epoch=1", "Did you mean 'epochs'"),
        ("batch_size=0", "batch_size: Input should be greater than 0"),
        ("optimizer.lr=nan", "optimizer.lr: Input should be"),
        ("sampling=random", "'annealed'"),
        ("tasks.sentiment.dev.rows=5", "only training sources"),
        ("tasks.sentiment.train=[a.csv, b.csv]", "under `extra`"),
        ("tasks.similarity=null", "set objectives.embeddings=null"),
        ("optimizer.pcgrad=true", "sampling=mixed"),
        ("push=not a name", "push.repo"),
        ("epochs", "Write key=value"),
        ("seed=[1", "not valid YAML"),
    ],
)
def test_a_mistake_is_named(override, message):
    with pytest.raises(MinBertError, match=message):
        Recipe.load("course", [override])
