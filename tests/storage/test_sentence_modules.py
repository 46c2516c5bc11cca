"""A new model gives the sentence vectors that its sentence-transformers backbone defines."""

import json

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, LayerNorm, Normalize, Pooling, Transformer
from support import small, tiny

from minbert_hf import MinBertError, Predictor, Recipe, export, train

WIDTH = tiny.SIZES["hidden_size"]
TEXTS = ["A Lovely FILM", " okay ", "the dull dull book and the awful road, the cat, the rain " * 30]


def save(backbone, folder, *modules, **options):
    torch.manual_seed(0)
    SentenceTransformer(modules=[Transformer(str(backbone)), *modules], **options).save(str(folder))
    return str(folder)


@pytest.fixture(scope="module")
def embedder(backbones, tmp_path_factory):
    """It uses all that we follow."""
    folder = tmp_path_factory.mktemp("embedder")
    modules = Pooling(WIDTH, "cls"), Dense(WIDTH, 12), Dense(12, 10, False, torch.nn.Identity()), Normalize()
    prompts = {"query": "Find: ", "passage": "Text: "}
    save(backbones["roberta"], folder, *modules, prompts=prompts, default_prompt_name="passage", truncate_dim=8)
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 40, "do_lower_case": true}')
    return str(folder)


@pytest.fixture(scope="module")
def frozen(embedder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen") / "model"
    train(small.recipe(embedder, freeze="encoder", epochs=1), folder)
    return folder


def assert_same_vectors(encode, backbone, texts=TEXTS):
    expected = SentenceTransformer(backbone)
    for prompt in [None, *expected.prompts]:
        np.testing.assert_allclose(encode(texts, prompt_name=prompt), expected.encode(texts, prompt), atol=1e-4)


def test_every_interface_gives_the_backbones_vectors(embedder, frozen, tmp_path):
    predictor = Predictor.from_pretrained(frozen)
    assert (predictor.task().pooling, predictor.max_tokens, predictor.embed([]).shape) == ("cls", 64, (0, 8))
    assert_same_vectors(predictor.embed, embedder)
    assert_same_vectors(SentenceTransformer(str(frozen)).encode, embedder)
    embeddings, classifier = export(frozen, tmp_path / "stock")
    assert_same_vectors(SentenceTransformer(str(embeddings)).encode, embedder)
    logits = SentenceTransformer(str(classifier)).encode(TEXTS[:2])
    np.testing.assert_allclose(logits, predictor.logits("label", TEXTS[:2]), atol=1e-4)
    export(frozen, tmp_path / "onnx", "onnx")
    assert_same_vectors(Predictor.from_pretrained(tmp_path / "onnx").embed, embedder)


def test_the_command_takes_a_prompt(minbert, embedder, frozen, tmp_path):
    file = tiny.write_csv(tmp_path / "texts.csv", [["text"], ["a cat"]])
    assert minbert("embed", frozen, file, "--output", tmp_path / "out.npy", "--prompt-name", "query").code == 0
    expected = SentenceTransformer(embedder).encode(["a cat"], "query")
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-4)
    assert (
        "Did you mean 'query'"
        in minbert("embed", frozen, file, "--output", tmp_path / "x.npy", "--prompt-name", "qery").err
    )


def test_a_later_model_inherits_them_too(embedder, frozen, tmp_path):
    train(
        Recipe(backbone=str(frozen), train=small.frame().rename(columns={"label": "other"}), tasks=["other"], epochs=1),
        tmp_path,
    )
    assert_same_vectors(Predictor.from_pretrained(tmp_path).embed, embedder)


def test_an_objective_trains_the_vectors_that_embed_gives(embedder, tmp_path):
    train(Recipe.load(tiny.save_recipe(tmp_path, embedder), ["objectives.vectors.loss=cosent"]), tmp_path / "run")
    assert Recipe.load(tmp_path / "run/recipe.yaml").objectives["vectors"].pooling == "cls"
    assert_same_vectors(Predictor.from_pretrained(tmp_path / "run").embed, str(tmp_path / "run"))
    before, after = (SentenceTransformer(str(name))[2].linear.weight for name in (embedder, tmp_path / "run"))
    assert 0 < (before - after).abs().max() < 0.1


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([Pooling(WIDTH, "max")], "pools by max"),
        ([Pooling(WIDTH, ("cls", "mean"))], "pools by cls and mean"),
        ([Pooling(WIDTH), LayerNorm(WIDTH)], "a module LayerNorm"),
        ([Pooling(WIDTH), Dense(WIDTH, 4, activation_function=torch.nn.Softplus())], "ends in Softplus"),
        ([Pooling(WIDTH), Dense(WIDTH, WIDTH, use_residual=True)], "sets use_residual"),
        ([Pooling(WIDTH, include_prompt=False)], "leaves out the prompt"),
    ],
)
def test_what_we_cannot_follow_is_named(backbones, tmp_path, modules, message):
    backbone = save(backbones["bert"], tmp_path / "backbone", *modules, prompts={"query": "find: "})
    with pytest.raises(MinBertError, match=f"{message}.*embeddings=mean"):
        train(small.recipe(backbone), tmp_path / "run")


def test_the_plain_mean_can_be_asked_for(backbones, embedder, tmp_path):
    train(small.recipe(embedder, freeze="encoder", epochs=1, embeddings="mean"), tmp_path)
    expected = Predictor.from_pretrained(backbones["roberta"]).embed(TEXTS)
    np.testing.assert_allclose(Predictor.from_pretrained(tmp_path).embed(TEXTS), expected, atol=1e-5)
    assert len(json.loads((tmp_path / "modules.json").read_text())) == 2


@pytest.mark.usefixtures("public_data")
@pytest.mark.parametrize(
    "name",
    ["sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2", "intfloat/e5-small-v2"],
)
def test_real_embedding_models(name, tmp_path):
    train(small.recipe(name, small.frame(rows=12), freeze="encoder", epochs=1), tmp_path)
    texts = [*TEXTS, TEXTS[2] * 2]
    assert_same_vectors(Predictor.from_pretrained(tmp_path).embed, name, texts)
    assert_same_vectors(SentenceTransformer(str(tmp_path)).encode, name, texts)
