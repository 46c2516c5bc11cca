"""Publish a model folder on the Hub, in one commit."""

import logging
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, ModelCard, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from minbert_hf.evaluation.record import RunRecord
from minbert_hf.hub.card import for_repo, write_card
from minbert_hf.hub.export import record_of, write_stock_repos
from minbert_hf.hub.folder import CARD_FILE, published_files, save_model
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor

logger = logging.getLogger(__name__)


def push(model: str | Path, repo: str, public: bool = False, exports: bool = False) -> list[str]:
    """Upload a model, and with `exports` its stock repos as `REPO-TASK` and `REPO-embeddings`. Returns their URLs.

    A new repo is private unless `public`; one that exists keeps its visibility.
    """
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise MinBertError(str(error)) from None
    predictor, record = Predictor.from_pretrained(model, device="cpu"), record_of(model)
    retry = shlex.join(["minbert", "push", str(model), repo, *["--public"] * public, *["--exports"] * exports])
    with tempfile.TemporaryDirectory() as temporary:
        main = Path(temporary, "main")
        _assemble(Path(model), predictor, record, main)
        stock = write_stock_repos(predictor, record, Path(temporary, "stock")) if exports else []
        folders = {repo: main} | {f"{repo}-{folder.name}": folder for folder in stock}
        with _hub_errors("The push failed", f" The model is unchanged. To try again: {retry}"):
            require_token()
            return [_upload(folder, name, public) for name, folder in folders.items()]


def _assemble(source: Path, predictor: Predictor, record: RunRecord | None, target: Path) -> None:
    """Build the repo anew, so that nothing but the model's own files can be sent. The author's card is kept."""
    kept = published_files(source)
    if not (predictor.config.onnx and kept):
        save_model(predictor.torch_model("be pushed from another repo"), predictor.tokenizer, target)
        kept = [path for path in kept if path.name == CARD_FILE or path.suffix == ".png"]
        if source / CARD_FILE not in kept:
            write_card(predictor, record, target)
    for path in kept:
        copy = target / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def require_token() -> None:
    if not get_token():
        raise MinBertError("Pushing needs a Hugging Face token. Run `hf auth login`, or set HF_TOKEN.")


def claim_repo(repo: str, public: bool) -> None:
    """Create the repo, and ask the Hub whether this token could upload to it. No file is sent."""
    with _hub_errors(f"Cannot push to {repo}"):
        api = HfApi()
        created = api.create_repo(repo, private=not public, exist_ok=True)
        api.preupload_lfs_files(created.repo_id, [CommitOperationAdd(CARD_FILE, b"\n")])


def _upload(folder: Path, repo: str, public: bool) -> str:
    api = HfApi()
    url = api.create_repo(repo, private=not public, exist_ok=True)  # a bare name gets the user's namespace
    if (card := folder / CARD_FILE).exists():
        for_repo(ModelCard.load(card), url.repo_id).save(card)
    files = [CommitOperationAdd(path.relative_to(folder).as_posix(), path) for path in published_files(folder)]
    api.create_commit(url.repo_id, files, commit_message="Upload the model")
    logger.info(f"Pushed to {url}")
    return str(url)


@contextmanager
def _hub_errors(failure: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the Hub's errors and those of its HTTP and upload libraries share no narrower class
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise MinBertError(f"{failure}: {cause}.{advice}") from error
