"""The real `huggingface_hub` and `datasets` clients, in fresh processes, against a Hub on loopback."""

import io
import json
import re
import shlex
import shutil
from pathlib import Path

import datasets
import pytest
from huggingface_hub import ModelCard
from support import hub as loopback
from support import tiny
from support.workers import HIDE_PACKAGE, free_port, fresh_python

from minbert_hf import Predictor, Recipe, export, train
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.model.pretrained import code_files

REPO = "org/minbert-multitask"

# Runs several commands in one process, since starting one takes seconds.
COMMANDS = """
import contextlib, io, json, os, sys
from minbert_hf.cli import main

results = []
for token, arguments in json.loads(sys.argv[1]):
    os.environ["HF_TOKEN"] = token
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as messages:
        try:
            main(arguments)
        except SystemExit as stop:
            results.append([stop.code, messages.getvalue()])
print(json.dumps(results))
"""


def run_commands(environment, *commands):
    encoded = json.dumps([[token, list(map(str, arguments))] for token, *arguments in commands])
    return json.loads(fresh_python("-c", COMMANDS, encoded, environment=environment).stdout)


def dataset_repos():
    """The Hub's sets with their documented schemas. GLUE's test labels are -1."""
    sst, glue = {}, {}
    for seed, split in enumerate(["train", "validation", "test"]):
        tables = {task: rows[1:] for task, rows in tiny.corpus(30, seed).items()}
        if split == "test":
            tables["paraphrase"][0] = tiny.corpus(30, 0)["paraphrase"][1]  # one training row leaks
        lines = [
            {"text": text, "label": n % 5, "label_text": "unused"} for n, (text, _) in enumerate(tables["sentiment"])
        ]
        sst[f"{split.replace('validation', 'dev')}.jsonl"] = "".join(f"{json.dumps(line)}\n" for line in lines).encode()
        kinds = {
            "qqp": ("question", "paraphrase", datasets.ClassLabel(names=["not_duplicate", "duplicate"])),
            "stsb": ("sentence", "similarity", datasets.Value("float32")),
        }
        for subset, (stem, task, feature) in kinds.items():
            first, second, labels = zip(*tables[task], strict=True)
            labels = [-1 if split == "test" else {"same": 1, "different": 0}.get(label, label) for label in labels]
            columns = {f"{stem}1": first, f"{stem}2": second, "label": labels, "idx": range(30)}
            rows = datasets.Dataset.from_dict({name: list(values) for name, values in columns.items()})
            rows.cast_column("label", feature).to_parquet(buffer := io.BytesIO())
            glue[f"{subset}/{split}-00000-of-00001.parquet"] = buffer.getvalue()
    splits = ("train", "validation", "test")
    configs = [
        {"config_name": subset, "data_files": [{"split": split, "path": f"{subset}/{split}-*"} for split in splits]}
        for subset in ("qqp", "stsb")
    ]
    glue["README.md"] = f"---\nconfigs: {json.dumps(configs)}\n---\n".encode()
    return {("datasets", "SetFit/sst5"): sst, ("datasets", "nyu-mll/glue"): glue}


@pytest.fixture(scope="module")
def hub(backbones):
    with loopback.Hub() as server:
        server.repos |= dataset_repos()
        server.repos["models", "org/tiny-bert"] = {path.name: path.read_bytes() for path in backbones["bert"].iterdir()}
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def pushed(hub, tmp_path_factory):
    """The `base` recipe, trained from the Hub's datasets and pushed when it ends."""
    home = tmp_path_factory.mktemp("author")
    overrides = ["backbone=org/tiny-bert", "tokens=4000", f"push={REPO}", "push.exports=true"]
    ((code, messages),) = run_commands(
        hub.environment(home), (loopback.TOKEN, "train", "base", "--output", home / "run", *overrides)
    )
    assert code == 0, messages
    return home / "run"


def test_base_trains_on_the_hubs_datasets(pushed):
    sources = RunRecord.read(pushed).sources
    assert {
        name: (source.origin, source.rows, source.leaked) for name, source in sources.items() if source.role == "train"
    } == {
        "sentiment.train": ("SetFit/sst5", 30, 0),
        "paraphrase.train": ("nyu-mll/glue qqp", 29, 1),
        "similarity.train": ("nyu-mll/glue stsb", 30, 0),
    }


def test_commands_read_a_hub_dataset(hub, pushed, tmp_path):
    source = "hub:nyu-mll/glue/qqp:validation"
    evaluate = ("", "evaluate", pushed, source, "--task", "paraphrase", "--report", tmp_path)
    predict = ("", "predict", pushed, source, "--task", "paraphrase", "--output", tmp_path / "out.jsonl")
    assert [code for code, _ in run_commands(hub.environment(pushed.parent), evaluate, predict)] == [0, 0]
    assert (
        json.loads((tmp_path / "report.json").read_text())["accuracy"]
        == RunRecord.read(pushed).results["paraphrase"].score
    )
    assert [json.loads(line)["idx"] for line in (tmp_path / "out.jsonl").read_text().splitlines()] == list(range(30))


def test_an_onnx_export_is_pushed_and_loaded_by_name(hub, pushed, tmp_path):
    graph, repo = tmp_path / "onnx", f"{REPO}-onnx"
    rows = ("hub:SetFit/sst5:validation", "--task", "sentiment", "--output")
    results = run_commands(
        hub.environment(pushed.parent),
        ("", "export", pushed, "--format", "onnx", "--output", graph),
        (loopback.TOKEN, "push", graph, repo),
        (loopback.TOKEN, "predict", repo, *rows, tmp_path / "remote.jsonl"),
        ("", "predict", graph, *rows, tmp_path / "local.jsonl"),
    )
    assert [code for code, _ in results] == [0] * 4, results
    assert set(hub.repos["models", repo]) == {path.name for path in graph.iterdir()}
    assert (tmp_path / "remote.jsonl").read_text() == (tmp_path / "local.jsonl").read_text()


def test_one_private_commit_holds_the_model_and_nothing_else(hub, pushed):
    repos = [REPO, *(f"{REPO}-{name}" for name in ("embeddings", "sentiment", "paraphrase", "similarity"))]
    assert hub.commits[:5] == repos
    assert all(hub.private[repo] for repo in repos)
    assert set(hub.repos["models", REPO]) == {
        *("README.md", "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"),
        *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json", "1_Pooling/config.json"),
        *("plots/curves.png", "plots/confusion-sentiment.png", "plots/confusion-paraphrase.png"),
        *("handler.py", "requirements.txt", *(path.name for path in code_files())),
    }
    secrets = [loopback.TOKEN, str(pushed.parent), *(row[0] for row in tiny.corpus(30, 0)["sentiment"][1:])]
    everything = b"".join(content for repo in repos for content in hub.repos["models", repo].values())
    assert not [secret for secret in secrets if secret.encode() in everything]

    card = ModelCard(hub.repos["models", REPO]["README.md"].decode())
    assert (card.data.base_model, card.data.datasets) == ("org/tiny-bert", ["SetFit/sst5", "nyu-mll/glue"])
    assert (card.data.model_name, len(card.data.eval_results)) == ("minbert-multitask", 10)
    assert "non-commercial" in card.text


READER = """
import contextlib, json, re
from huggingface_hub import ModelCard
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

repo, installed = sys.argv[1], sys.modules["minbert_hf"] is not None
trust = {} if installed else {"trust_remote_code": True}
tokens = AutoTokenizer.from_pretrained(repo, **trust)("the cat", "a dog", return_tensors="pt")
encoder = AutoModel.from_pretrained(repo, **trust)
head = AutoModelForSequenceClassification.from_pretrained(repo, task="paraphrase", **trust)
blocks = 0
for name in [repo] if installed else [repo, *(f"{repo}-{part}" for part in ("embeddings", "sentiment", "similarity"))]:
    for block in re.findall(r"```python\\n(.*?)```", ModelCard.load(name).text, re.DOTALL):
        if installed or "minbert_hf" not in block:
            with contextlib.redirect_stdout(sys.stderr):
                exec(block, {})
            blocks += 1
print(json.dumps([type(encoder).__module__, encoder(**tokens)[0][0].tolist(), head(**tokens).logits.tolist(), blocks]))
"""


@pytest.mark.parametrize(
    ("prelude", "module", "blocks"),
    [("import sys, minbert_hf\n", "minbert_hf.", 3), (HIDE_PACKAGE, "transformers_modules.", 6)],
    ids=["with the package", "without it"],
)
def test_a_reader_gets_the_same_numbers_and_the_cards_code_runs(hub, pushed, tmp_path, prelude, module, blocks):
    result = fresh_python("-c", prelude + READER, REPO, environment=hub.environment(tmp_path), cwd=tmp_path)
    origin, states, logits, blocks_run = json.loads(result.stdout)
    predictor = Predictor.from_pretrained(pushed, device="cpu")
    expected = predictor.model.bert(**predictor.tokenizer("the cat", "a dog", return_tensors="pt"))[0][0]
    assert (origin.startswith(module), blocks_run) == (True, blocks)
    assert states == pytest.approx(expected.detach().numpy(), abs=1e-5)
    assert logits == pytest.approx(predictor.logits("paraphrase", [("the cat", "a dog")]), abs=1e-5)


def test_access_is_checked_first_and_a_failed_push_can_be_retried(hub, pushed, recipe_file, tmp_path):
    folder, environment = tmp_path / "my run", hub.environment(tmp_path)
    command = ["train", recipe_file, "--output", folder]
    hub.refuse_commits = True
    try:
        *refused, failed = run_commands(
            environment,
            *(
                (token, "train", recipe_file, "--output", tmp_path / "never", f"push={REPO}")
                for token in ("", "hf_wrong", loopback.READ_TOKEN)
            ),
            (loopback.TOKEN, *command, "push={repo: org/second, public: true}"),
        )
    finally:
        hub.refuse_commits = False
    for (code, messages), cause in zip(refused, ["hf auth login", "401", "403"], strict=True):
        assert (code, cause in messages.splitlines()[-1]) == (1, True), messages
    assert not (tmp_path / "never").exists()
    assert failed[0] == 1
    assert RunRecord.read(folder).finished

    with (folder / "README.md").open("a") as card:
        card.write("\nA note of the author's.\n")
    (folder / "private.csv").write_text("rows")
    _, *retry = shlex.split(failed[1].partition("To try again: ")[2])
    assert [code for code, _ in run_commands(environment, (loopback.TOKEN, *retry))] == [0]
    files = hub.repos["models", "org/second"]
    assert not hub.private["org/second"]
    assert files.keys() == hub.repos["models", REPO].keys()
    assert files["README.md"].endswith(b"A note of the author's.\n")
    assert files["model.safetensors"] == (folder / "model.safetensors").read_bytes()
    assert not [name for name, content in files.items() if str(tmp_path.parent).encode() in content]


def test_without_the_hub_the_message_names_data_dir_unless_the_data_is_cached(hub, pushed, tmp_path):
    closed = f"http://127.0.0.1:{free_port()}"
    command = ("", "train", "base", "--output", tmp_path / "run", "tokens=500", f"backbone={pushed}")
    outcomes = []
    for home in (tmp_path, pushed.parent):
        environment = {name: closed if value == hub.url else value for name, value in hub.environment(home).items()}
        outcomes += run_commands(environment, command)
    assert outcomes[0][0] == 1
    assert outcomes[0][1].startswith("Error: Cannot reach the Hub dataset SetFit/sst5")
    assert outcomes[0][1].endswith("with --data-dir.\n")
    assert outcomes[1][0] == 0, outcomes[1][1]


def everything_in(hub, prefix):
    repos = [files for (_, name), files in hub.repos.items() if name.startswith(prefix)]
    return b"".join(content for files in repos for content in files.values())


def test_a_card_names_a_hub_datasets_own_subset_and_split(pushed):
    results = ModelCard.load(pushed / "README.md").data.eval_results
    assert {(one.task_name, one.dataset_type, one.dataset_config, one.dataset_split) for one in results} == {
        ("sentiment", "SetFit/sst5", None, "validation"),
        ("paraphrase", "nyu-mll/glue", "qqp", "validation"),
        ("similarity", "nyu-mll/glue", "stsb", "validation"),
    }


def test_a_push_never_mixes_two_models(hub, pushed, model, fit, tmp_path):
    fit("tasks.paraphrase=null")
    (tmp_path / "run/plots/confusion-mine.png").write_bytes(b"private")
    export(model, tmp_path / "onnx", "onnx")
    environment, repo = hub.environment(pushed.parent), "org/changing"
    run_commands(environment, (loopback.TOKEN, "push", model, repo))
    hub.repos["models", repo]["plots/confusion-added.png"] = b"the owner's"
    hub.repos["models", repo]["graph.py"] = b"# as a push of format 1 left it"
    before = dict(hub.repos["models", repo])
    hub.repos["models", "org/adapter"] = {"adapter_model.safetensors": b"weights"}
    hub.repos["models", "org/other-embeddings"] = {"config.json": b'{"model_type": "gpt2"}'}
    refusals = run_commands(
        environment,
        (loopback.TOKEN, "push", tmp_path / "onnx", repo),
        (loopback.TOKEN, "push", model, "org/tiny-bert"),
        (loopback.TOKEN, "push", model, "org/adapter"),
        (loopback.TOKEN, "push", model, "org/other", "--exports"),
    )
    assert [(code, "Push it to another repo" in message) for code, message in refusals] == [(1, True)] * 4
    assert not hub.repos["models", "org/other"]
    assert "holds a minbert model, and this is an ONNX export" in refusals[0][1]
    assert hub.repos["models", repo] == before

    run_commands(environment, (loopback.TOKEN, "push", tmp_path / "run", repo))
    assert hub.repos["models", repo].keys() == before.keys() - {"plots/confusion-paraphrase.png", "graph.py"}
    assert hub.commits.count(repo) == 2


def test_no_local_name_is_pushed_and_the_visibility_is_told(hub, pushed, backbones, model, tmp_path):
    rows = [["Grievance", "Verdict"], *tiny.corpus(30, seed=1)["sentiment"][1:]]
    source = {
        "file": tiny.write_csv(tmp_path / "layoffs.csv", rows),
        "columns": {"text": "Grievance", "label": "Verdict"},
    }
    backbone = shutil.copytree(backbones["bert"], tmp_path / "merger-encoder")
    distillation = {"teacher": str(shutil.copytree(model, tmp_path / "merger-teacher"))}
    recipe = Recipe(backbone=str(backbone), tasks={"sentiment": {"train": source}}, distillation=distillation, epochs=1)
    train(recipe, tmp_path / "run")
    export(tmp_path / "run", tmp_path / "onnx", "onnx")
    hub.repos["models", "org/secret-onnx"] = {}  # it exists, and is public
    (_, private), (_, public) = run_commands(
        hub.environment(pushed.parent),
        (loopback.TOKEN, "push", tmp_path / "run", "org/secret", "--exports"),
        (loopback.TOKEN, "push", tmp_path / "onnx", "org/secret-onnx"),
    )
    assert not re.findall(b"layoffs|Grievance|Verdict|merger", everything_in(hub, "org/secret"))
    assert "org/secret, which is private" in private
    assert "org/secret-onnx, which is public" in public


@pytest.mark.parametrize("has_record", [True, False])
def test_a_card_of_format_1_is_pushed_without_its_local_names(hub, pushed, tmp_path, has_record):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored" / "format-1-shared-table/finished", tmp_path / "old")
    edited = (folder / "README.md").read_text().replace("|---|", "| --- |") + "\nA note of the author's.\n"
    (folder / "README.md").write_text(edited)
    if not has_record:
        (folder / "run.json").unlink()
    assert run_commands(hub.environment(pushed.parent), (loopback.TOKEN, "push", folder, "org/old"))[0][0] == 0
    card = hub.repos["models", "org/old"]["README.md"].decode()
    assert not re.findall(r"reviews\.csv|pairs\.csv|label: mood|from backbone|: backbone|: teacher", card)
    assert "| mood | a local file | 72 |" in card
    assert "batch_size: 12" in card
    assert card.endswith("A note of the author's.\n")
