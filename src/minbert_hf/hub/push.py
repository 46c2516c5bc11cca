"""Publish a model folder on the Hub, in one commit."""

import logging
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, ModelCard, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from minbert_hf.cards.card import for_repo, write_card
from minbert_hf.cards.migrations import without_local_names
from minbert_hf.cards.names import linked_plots
from minbert_hf.evaluation.record import RunRecord, read_scored_record
from minbert_hf.exporting.export import write_stock_repos
from minbert_hf.hub.repo import MULTITASK, Repo, kind_of_folder
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.serving.onnx_backend import AGREEMENT_FILE, GRAPH_FILE, PAIR_HEADS_FILE
from minbert_hf.storage.model_folder import CARD_FILE, CONFIG_FILE, TOKENIZER_FILES, files_in, save_model

logger = logging.getLogger(__name__)

ONNX_FILES = (CONFIG_FILE, GRAPH_FILE, PAIR_HEADS_FILE, *TOKENIZER_FILES, AGREEMENT_FILE)
CAN_BE_REPEATED = "The model is unchanged, so the push can be repeated."


def push(model: str | Path, repo: str, public: bool = False, exports: bool = False) -> list[str]:
    """Upload a model or an ONNX export with its card.

    Args:
        model: A folder or a Hub repo.
        repo: The repo to write to, as `ORG/NAME`. It must be new, empty, or hold a model of the same kind.
        public: Make a new repo public. One that exists keeps its visibility.
        exports: Also push the stock repos, as `REPO-TASK` and `REPO-embeddings`.

    Returns:
        The URL of each repo.
    """
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise MinBertError(str(error)) from None
    predictor = Predictor.from_pretrained(model, device="cpu")
    record = read_scored_record(model)
    with tempfile.TemporaryDirectory() as temporary:
        folders = {repo: Path(temporary, "main")}
        _assemble(Path(model), predictor, record, folders[repo])
        if exports:
            for folder in write_stock_repos(predictor, record, Path(temporary, "stock")):
                folders[f"{repo}-{folder.name}"] = folder
        with _hub_errors("The push failed", f" {CAN_BE_REPEATED}"):
            require_token()
            # All are checked before any is written to.
            targets = {folder: Repo.open(name, public, kind_of_folder(folder)) for name, folder in folders.items()}
            return [_upload(folder, target) for folder, target in targets.items()]


def _assemble(source: Path, predictor: Predictor, record: RunRecord | None, target: Path) -> None:
    """Build the repo anew, so that nothing but the model's own files can be sent. The author's card is kept."""
    if predictor.config.onnx and source.is_dir():
        _copy(ONNX_FILES, source, target)
    else:
        save_model(predictor.backend.torch_model("be pushed from another repo"), predictor.tokenizer, target)
    if (source / CARD_FILE).is_file():
        card = without_local_names(ModelCard.load(source / CARD_FILE), record)
        card.save(target / CARD_FILE)
        _copy(linked_plots(card.text), source, target)
    elif not predictor.config.onnx:
        write_card(predictor, record, target)


def _copy(names: Iterable[str], source: Path, target: Path) -> None:
    for name in names:
        if (source / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name)


def require_token() -> None:
    """Refuse to go on if the user is not logged in."""
    if not get_token():
        raise MinBertError("Pushing needs a Hugging Face token. Run `hf auth login`, or set HF_TOKEN.")


def claim_repo(repo: str, public: bool) -> None:
    """Create `repo`, as `public` or not, and ask the Hub whether this token may upload to it. No file is sent."""
    with _hub_errors(f"Cannot push to {repo}"):
        target = Repo.open(repo, public, MULTITASK)
        HfApi().preupload_lfs_files(target.name, [CommitOperationAdd(CARD_FILE, b"\n")])
    logger.info(f"The model will be pushed to {target.url}, which is {target.visibility}.")


def _upload(folder: Path, target: Repo) -> str:
    card = folder / CARD_FILE
    if card.exists():
        for_repo(ModelCard.load(card), target.name).save(card)
    names = files_in(folder)
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        *(CommitOperationAdd(name, folder / name) for name in names),
        *(CommitOperationDelete(name) for name in target.our_files if name not in names),
    ]
    HfApi().create_commit(target.name, operations, commit_message="Upload the model")
    logger.info(f"Pushed to {target.url}, which is {target.visibility}.")
    return target.url


@contextmanager
def _hub_errors(failure: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except MinBertError:
        raise
    except Exception as error:  # the Hub's errors and those of its HTTP and upload libraries share no narrower class
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise MinBertError(f"{failure}: {cause}.{advice}") from error
