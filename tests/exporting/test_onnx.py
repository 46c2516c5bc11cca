"""The ONNX exports give the model's answers, through every interface."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import tickets, tiny
from support.cards import python_blocks
from support.workers import fresh_python
from transformers import AutoModelForTokenClassification, AutoTokenizer

from minbert_hf import MinBertError, MinBertForMultitask, Predictor, Recipe, Task, export, train
from minbert_hf.exporting.onnx import folder as onnx_folder
from minbert_hf.exporting.onnx.tracing import Graph
from minbert_hf.model.vocabulary import load_tokenizer
from minbert_hf.storage.model_folder import save_model

TASKS = [
    Task("mood", labels=["bad", "fine", "good"]),
    Task("mean", labels=["no", "yes"], pooling="mean", head="mlp"),
    Task("joint", range=(0, 5), pair=True, pooling="pooler", head="linear"),
    Task("cosine", range=(-1, 1), pair=True, encoding="siamese", pooling="mean", head="cosine"),
    Task("siamese", labels=["no", "yes"], pair=True, encoding="siamese", pooling="pooler"),
]

texts = st.lists(st.sampled_from(tiny.NOUNS), max_size=70).map(" ".join)


@pytest.fixture(scope="module")
def folders(tmp_path_factory, backbones):
    """Every kind of head, on RoBERTa as float32 and on BERT as int8."""
    folders = {}
    for precision, kind in {"fp32": "roberta", "int8": "bert"}.items():
        home = tmp_path_factory.mktemp(precision)
        torch.manual_seed(0)
        model = MinBertForMultitask.from_pretrained(backbones[kind], tasks=TASKS)
        save_model(model, load_tokenizer(backbones[kind], model.config), home / "model")
        assert export(home / "model", home / "onnx", "onnx", int8=precision == "int8") == [home / "onnx"]
        folders[precision] = home / "model", home / "onnx"
    return folders


@pytest.fixture(scope="module")
def predictors(folders):
    return {precision: [Predictor.from_pretrained(path) for path in pair] for precision, pair in folders.items()}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("int8", 0.15)])
@given(pairs=st.lists(st.tuples(texts, texts), max_size=5), task=st.sampled_from(TASKS))
def test_the_graph_gives_the_models_outputs(predictors, precision, tolerance, pairs, task):
    model, graph = predictors[precision]
    firsts = [first for first, _ in pairs]
    inputs = pairs if task.pair else firsts
    assert graph.logits(task.name, inputs) == pytest.approx(model.logits(task.name, inputs), abs=tolerance)
    assert graph.embed(firsts) == pytest.approx(model.embed(firsts), abs=tolerance)


def test_an_int8_answer_does_not_depend_on_its_batch(predictors):
    _, graph = predictors["int8"]
    alone = np.concatenate([graph.embed([text]) for text in tiny.TEXTS])
    assert graph.embed(tiny.TEXTS) == pytest.approx(alone, abs=1e-5)


def test_threads_with_whole_batches_answer_in_order(folders, predictors, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    threaded, texts = Predictor.from_pretrained(folders["fp32"][1], batch_tokens=16), tiny.corpus(60, 0)["sentiment"]
    texts = [row[0] for row in texts]
    assert threaded.embed(texts) == pytest.approx(predictors["fp32"][0].embed(texts), abs=1e-4)
    assert "_one_thread_session" in vars(threaded.backend)


@pytest.mark.parametrize("cpu", [{}, {"avx512_vnni": True}, {"avx_vnni": True}], ids=str)
def test_only_a_cpu_without_vnni_gets_the_kernels_that_cannot_overflow(folders, predictors, monkeypatch, cpu):
    asked, add = {}, onnxruntime.SessionOptions.add_session_config_entry
    monkeypatch.setattr(
        onnxruntime.SessionOptions, "add_session_config_entry", lambda *a: asked.update([a[1:]]) or add(*a)
    )
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    graph = Predictor.from_pretrained(folders["int8"][1])
    assert asked == ({} if cpu else {"session.x64quantprecision": "1"})
    assert graph.embed(tiny.TEXTS) == pytest.approx(predictors["int8"][0].embed(tiny.TEXTS), abs=0.15)


def test_int8_weights_state_their_zero_point(folders):
    """Without it, ONNX Runtime 1.24 gives wrong products on a CPU without VNNI."""
    nodes = onnx.load(folders["int8"][1] / "model.onnx").graph.node
    assert {bool(node.input[5]) for node in nodes if node.op_type == "MatMulIntegerToFloat"} == {True}


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))], ids=["copy", "pickle"]
)
def test_a_copy_of_an_onnx_predictor_gives_the_same_answers(predictors, duplicate):
    graph, texts = predictors["int8"][1], ["a [SEP] cat", "dog"]
    assert duplicate(graph).predict("mood", texts) == graph.predict("mood", texts)


def test_every_linear_layer_of_the_encoder_is_quantised(folders):
    graph = onnx.load(folders["int8"][1] / "model.onnx").graph
    assert [node.op_type for node in graph.node].count("MatMulIntegerToFloat") == 6 * tiny.SIZES["num_hidden_layers"]


def test_a_siamese_head_encodes_each_distinct_text_once(predictors, monkeypatch):
    _, graph = predictors["fp32"]
    encoded, vectors = [], graph.backend.vectors
    monkeypatch.setattr(
        graph.backend, "vectors", lambda texts, pooling: encoded.extend(texts) or vectors(texts, pooling)
    )
    graph.predict("cosine", [(first, second) for first in tiny.NOUNS for second in tiny.NOUNS])
    assert len(encoded) == len(tiny.NOUNS)


def test_the_folder_reports_its_agreement_and_holds_no_local_path(folders, predictors):
    folder = folders["int8"][1]
    agreement = json.loads((folder / "agreement.json").read_text())
    assert list(agreement["tasks"]) == [task.name for task in TASKS]
    assert 0 < agreement["tasks"]["mood"]["mean_difference"] < agreement["tasks"]["mood"]["largest_difference"] < 0.1
    assert f"{agreement['embeddings']['lowest_cosine']:.4f}" in (folder / "README.md").read_text()
    names = {"README.md", "agreement.json", "config.json", "model.onnx", "tokenizer.json", "tokenizer_config.json"}
    assert {path.name for path in folder.iterdir()} == {*names, "pair_heads.onnx"}
    for local in (Path(__file__).parents[2], folder.parent, Path(np.__file__).parents[1]):
        assert not any(str(local).encode() in path.read_bytes() for path in folder.iterdir())


def test_the_commands_take_an_export(minbert, model, tmp_path):
    file = tiny.write_csv(tmp_path / "rows.csv", tiny.corpus(20, seed=3)["similarity"])
    exported = minbert("export", model, "--format", "onnx", "--output", tmp_path / "onnx", "--sample", file)
    assert exported.code == 0
    assert "Agreement of similarity: rows 10," in exported.err
    own, other = (
        json.loads(minbert("evaluate", folder, file, "--task", "similarity", "--json").out)
        for folder in (tmp_path / "onnx", model)
    )
    assert own == tickets.rounded({name: other[name] for name in own})
    assert "seen" not in own
    assert len(minbert("predict", tmp_path / "onnx", file, "--task", "paraphrase").out.splitlines()) == 20
    assert (
        minbert("embed", tmp_path / "onnx", file, "--output", tmp_path / "out.npy", "--text-column", "text").code == 0
    )
    assert np.load(tmp_path / "out.npy").shape == (20, tiny.SIZES["hidden_size"])


def test_a_graph_that_disagrees_is_not_written(folders, tmp_path, monkeypatch):
    monkeypatch.setitem(onnx_folder.TOLERANCES, "int8", 1e-9)
    with pytest.raises(MinBertError, match="does not agree"):
        export(folders["int8"][0], tmp_path / "onnx", "onnx", int8=True)
    assert not list((tmp_path / "onnx").iterdir())


def test_what_needs_the_weights_says_so(folders, recipe_file, tmp_path):
    model, graph = folders["fp32"]
    for attempt in [
        lambda: export(graph, tmp_path / "again"),
        lambda: export(graph, tmp_path / "again", "onnx"),
        lambda: Predictor.from_pretrained(graph, device="cuda"),
        lambda: train(Recipe.load(recipe_file, {"backbone": graph}), tmp_path / "run"),
        lambda: train(Recipe.load(recipe_file, {"distillation.teacher": graph}), tmp_path / "run"),
    ]:
        with pytest.raises(MinBertError, match="the model that it came from"):
            attempt()
    with pytest.raises(MinBertError, match='go with `format="onnx"`'):
        export(model, tmp_path / "again", int8=True)


def test_a_damaged_graph_is_named(folders, tmp_path):
    graph = shutil.copytree(folders["fp32"][1], tmp_path / "onnx") / "model.onnx"
    graph.write_bytes(graph.read_bytes()[:1000])
    with pytest.raises(MinBertError, match=r"Cannot load .*model\.onnx"):
        Predictor.from_pretrained(graph.parent)


def test_linear_layers_that_the_graph_lacks_are_an_error(folders, tmp_path, monkeypatch):
    names = Graph.weight_names
    monkeypatch.setattr(Graph, "weight_names", lambda self: {layer: f"x.{name}" for layer, name in names(self).items()})
    with pytest.raises(MinBertError, match="cannot quantise"):
        export(folders["int8"][0], tmp_path / "onnx", "onnx", int8=True)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_any_client_can_feed_padded_tensors(folders, predictors, precision, side, capfd):
    expected, folder = predictors[precision][1], folders[precision][1]
    session, tokenizer = onnxruntime.InferenceSession(folder / "model.onnx"), AutoTokenizer.from_pretrained(folder)
    assert capfd.readouterr().err == ""
    assert {entry.name for entry in session.get_inputs()} == set(tokenizer.model_input_names)

    def run(output, *columns):
        batch = tokenizer(*columns, padding="max_length", padding_side=side, truncation=True, return_tensors="np")
        return session.run([output], dict(batch))[0]

    halves = [text for pair in tiny.PAIRS for text in pair]
    for task in TASKS:
        joint = map(list, zip(*tiny.PAIRS, strict=True)) if task.pair else [tiny.TEXTS]
        logits = run(f"logits.{task.name}", *[halves] if task.siamese else joint)
        assert logits == pytest.approx(expected.logits(task.name, tiny.inputs_for(task)), abs=1e-4)
    assert run("sentence_embedding", ["okay"]) == pytest.approx(expected.embed(["okay"]), abs=1e-4)


def test_span_logits_line_up_with_left_padded_tokens(ticket_models, tmp_path):
    export(ticket_models["bert"], tmp_path, "onnx")
    batch = tiny.tokenize(AutoTokenizer.from_pretrained(tmp_path), tiny.TEXTS, padding_side="left")
    inputs = {name: tensor.numpy() for name, tensor in batch.items()}
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["logits.things"], inputs)
    expected = AutoModelForTokenClassification.from_pretrained(ticket_models["bert"])(**batch).logits
    assert logits == pytest.approx(expected.detach().numpy(), abs=1e-4)


def test_the_cards_example_needs_neither_torch_nor_transformers(folders, predictors):
    folder, model = folders["fp32"][1], predictors["fp32"][0]
    (code,) = python_blocks(folder)
    blocked = "import sys; sys.modules.update(torch=None, transformers=None, minbert_hf=None)\n"
    *lines, shape = fresh_python("-c", blocked + code, cwd=folder).stdout.splitlines()
    assert shape == "(2, 16)"
    for task, line in zip(TASKS, lines, strict=True):
        (answer,) = model.predict(task.name, task.shown_examples()[:1])
        assert line == answer["label"] if task.labels else float(line) == pytest.approx(answer["score"], abs=1e-4)
