import logging
import os
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

# Before the libraries read them: a test's teacher outputs and remote code stay out of the user's cache.
SCRATCH = tempfile.TemporaryDirectory(prefix="minbert-tests-")
os.environ["HF_ASSETS_CACHE"] = f"{SCRATCH.name}/assets"
os.environ["HF_MODULES_CACHE"] = f"{SCRATCH.name}/modules"
os.environ["OMP_NUM_THREADS"] = "1"  # tiny models only lose by threads

import pytest  # noqa: E402
import torch  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402
from support import tickets, tiny  # noqa: E402
from transformers import AutoModel, pipeline  # noqa: E402

import minbert_hf  # noqa: E402
from minbert_hf.cli import main  # noqa: E402
from minbert_hf.training.preparation.prepare import prepare  # noqa: E402
from minbert_hf.training.processes import Processes  # noqa: E402
from minbert_hf.training.step import Stepper  # noqa: E402

settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], help="cuda: run only the GPU tests, and fail without a GPU")


def pytest_configure(config):
    """The tolerances of all other tests are those of float32 on a CPU, so they see no GPU."""
    if config.getoption("device") != "cuda":
        os.environ.update(CUDA_VISIBLE_DEVICES="", ACCELERATE_USE_CPU="true")
        torch.accelerator.current_accelerator = lambda check_available=False: None  # Apple's has no such variable
    elif not torch.cuda.is_available():
        raise pytest.UsageError("PyTorch finds no CUDA GPU.")


def pytest_ignore_collect(collection_path, config):
    is_other_half = (collection_path.parent.name == "gpu") != (config.getoption("device") == "cuda")
    return (is_other_half and collection_path.match("test_*.py")) or None


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    return {kind: tiny.save_backbone(tmp_path_factory.mktemp(kind), kind) for kind in tiny.FAMILIES}


@pytest.fixture(params=["bert", "roberta"])
def backbone(request, backbones):
    return backbones[request.param]


@pytest.fixture(params=tiny.FAMILIES)
def any_backbone(request, backbones):
    return backbones[request.param]


@pytest.fixture
def recipe_file(tmp_path, backbones):
    return tiny.save_recipe(tmp_path, backbones["bert"])


@pytest.fixture
def fit(recipe_file, tmp_path):
    """Train the tiny recipe with overrides, and return the run's record."""

    def run(*overrides, output="run", overwrite=False):
        return minbert_hf.train(minbert_hf.Recipe.load(recipe_file, overrides), tmp_path / output, overwrite)

    return run


@pytest.fixture
def stopping(monkeypatch):
    """Within `with stopping(step):`, a run gets Ctrl-C once it has made that many steps."""

    @contextmanager
    def at(step):
        call = Stepper.__call__

        def stop(self, state):
            call(self, state)
            if state.step == step:
                signal.raise_signal(signal.SIGINT)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Stepper, "__call__", stop)
            yield

    return at


@pytest.fixture(scope="session")
def models(tmp_path_factory, backbones):
    """Trained folders: default heads on both architectures, and siamese heads."""
    siamese = [
        *("tasks.sentiment.pooling=mean", "tasks.paraphrase.encoding=siamese", "tasks.similarity.encoding=siamese"),
        *("tasks.similarity.head=cosine", "tasks.similarity.pooling=mean"),
    ]
    folders = {}
    for name, kind, overrides in [("bert", "bert", []), ("roberta", "roberta", []), ("siamese", "roberta", siamese)]:
        home = tmp_path_factory.mktemp(name)
        recipe = minbert_hf.Recipe.load(tiny.save_recipe(home, backbones[kind]), overrides)
        folders[name] = home / "my.model-v1.0"
        minbert_hf.train(recipe, folders[name])
    return folders


@pytest.fixture(scope="session")
def ticket_models(tmp_path_factory, backbones):
    """By architecture, a trained folder with a task of each kind. Its data lies beside it."""
    folders = {}
    for kind in ("bert", "roberta"):
        home = tmp_path_factory.mktemp(f"tickets-{kind}")
        settings = {"epochs": 12, "freeze": "nothing", "dropout": 0, "optimizer": {"lr": 1e-2}}
        recipe = minbert_hf.Recipe.load(
            tickets.save_recipe(home, backbones[kind], 160, **settings),
            ["tasks.size.pooling=mean", "tasks.topics.pooling=cls"],
        )
        folders[kind] = home / "model"
        minbert_hf.train(recipe, folders[kind])
    return folders


@pytest.fixture(params=["bert", "roberta"])
def ticket_model(request, ticket_models):
    return ticket_models[request.param]


@pytest.fixture
def encoder_calls(monkeypatch):
    """The number of sequences in each pass through an encoder."""
    calls, encode = [], minbert_hf.MinBertModel.encode

    def counted(self, batch, *others):
        calls.append(len(batch.packing.outputs.sizes))
        return encode(self, batch, *others)

    monkeypatch.setattr(minbert_hf.MinBertModel, "encode", counted)
    return calls


@pytest.fixture
def model(models):
    return models["bert"]


@pytest.fixture(params=["bert", "roberta", "siamese"])
def any_model(request, models):
    return models[request.param]


@pytest.fixture
def minbert(capsys):
    """Run the command line in this process."""
    logger = logging.getLogger("minbert_hf")

    def run(*arguments):
        capsys.readouterr()
        try:
            with pytest.raises(SystemExit) as stop:
                main([str(argument) for argument in arguments])
        finally:
            logger.handlers, logger.propagate = [], True
            logger.setLevel(logging.NOTSET)
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run


@pytest.fixture
def course_folder(tmp_path):
    """Tiny stand-ins with the names and columns of the course's files and the papers' extra sets."""
    one, pair = ["sentence", "sentiment"], ["sentence1", "sentence2"]
    layouts = {
        **{f"ids-sst-{split}.csv": (one, range(5)) for split in ("train", "dev")},
        **{f"ids-cfimdb-{split}.csv": (one, range(2)) for split in ("train", "dev")},
        **{f"quora-{split}.csv": ([*pair, "is_duplicate"], [0.0, 1.0]) for split in ("train", "dev")},
        **{f"sts-{split}.csv": ([*pair, "similarity"], [0, 2.5, 5]) for split in ("train", "dev")},
        "SICK_train.txt": (["sentence_A", "sentence_B", "relatedness_score"], [1, 3.3, 5]),
        "msr_paraphrase_train.txt": (["#1 String", "#2 String", "Quality"], range(2)),
        "stackexchange-title-pairs.tsv": ([*pair, "is_duplicate"], range(2)),
    }
    for seed, (name, (header, labels)) in enumerate(layouts.items()):
        texts = tiny.corpus(12, seed)["similarity"][1:]
        rows = [[*row[: len(header) - 1], labels[n % len(labels)]] for n, row in enumerate(texts)]
        tiny.write_csv(tmp_path / name, [header, *rows], delimiter="\t")
    return tmp_path


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("MINBERT_TEST_DATA"):
        pytest.skip("MINBERT_TEST_DATA does not name the folder of the public data")
    return Path(os.environ["MINBERT_TEST_DATA"]).resolve()


@pytest.fixture(params=["as trained", "saved again"])
def repo(request, any_model, tmp_path):
    """The path of a trained model, as training wrote it and after a pipeline has saved it again."""
    if request.param == "as trained":
        return str(any_model)
    pipeline("minbert", model=str(any_model)).save_pretrained(tmp_path)
    return str(tmp_path)


@pytest.fixture
def setup(recipe_file, tmp_path, monkeypatch):
    """A stepper on the tiny recipe, without dropout."""
    monkeypatch.chdir(tmp_path)

    def build(*overrides):
        recipe, processes = minbert_hf.Recipe.load(recipe_file, ["dropout=0", *overrides]), Processes([], tmp_path)
        prepared = prepare(recipe, processes.device)
        stepper = Stepper(prepared, processes)
        stepper.tokenizer = prepared.tokenizer
        stepper.network.train()
        return stepper

    return build


@pytest.fixture
def stock(backbones):
    """The tiny BERT backbone as transformers runs it."""
    return AutoModel.from_pretrained(backbones["bert"])
