"""A repo on the Hub that is about to be written to: what it holds, and who can see it."""

import json
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Self

from huggingface_hub import HfApi

from minbert_hf.cards.names import linked_plots
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.migrations import FORMER_CODE_FILES
from minbert_hf.storage.model_folder import CARD_FILE, CONFIG_FILE, WEIGHT_FILES

MULTITASK = "a minbert model"
ONNX_EXPORT = "an ONNX export"
WEIGHT_SUFFIXES = (".safetensors", ".bin", ".onnx", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".joblib")


@dataclass(frozen=True)
class Repo:
    """A repo that may take a push."""

    name: str  # with its namespace
    url: str
    visibility: str  # `public` or `private`
    our_files: list[str]  # those of an earlier push that the next one may not have

    @classmethod
    def open(cls, name: str, public: bool, kind: str) -> Self:
        """Create the repo `name` if it is new. One that holds another `kind` of model is refused: they would mix."""
        api = HfApi()
        url = api.create_repo(name, private=not public, exist_ok=True)  # a bare name gets the user's namespace
        info = api.model_info(url.repo_id)
        files = [sibling.rfilename for sibling in info.siblings or ()]
        held = _kind_in_repo(url.repo_id, files)
        if held not in (None, kind):
            raise MinBertError(f"The repo {url.repo_id} holds {held}, and this is {kind}. Push it to another repo.")
        patterns = [] if held in (None, ONNX_EXPORT) else list(WEIGHT_FILES)
        if held == MULTITASK:
            patterns += FORMER_CODE_FILES
        if held == MULTITASK and CARD_FILE in files:
            patterns += linked_plots(_read(url.repo_id, CARD_FILE))
        ours = [file for file in files if any(fnmatch(file, pattern) for pattern in patterns)]
        return cls(url.repo_id, str(url), "private" if info.private else "public", ours)


def kind_of_folder(folder: Path) -> str:
    """The kind of model in a local `folder`, in words."""
    return _kind(json.loads((folder / CONFIG_FILE).read_bytes()))


def _kind_in_repo(repo: str, files: list[str]) -> str | None:
    if CONFIG_FILE in files:
        return _kind(json.loads(_read(repo, CONFIG_FILE)))
    if any(file.endswith(WEIGHT_SUFFIXES) for file in files):
        return "the weights of another model"
    return None


def _kind(config: dict[str, Any]) -> str:
    model_type = config.get("model_type")
    if model_type == "minbert":
        return ONNX_EXPORT if config.get("onnx") else MULTITASK
    architectures = config.get("architectures") or [model_type]
    return f"a stock {architectures[0]}"


def _read(repo: str, file: str) -> str:
    with tempfile.TemporaryDirectory() as cache:  # the user's cache may be read-only
        return Path(HfApi().hf_hub_download(repo, file, cache_dir=cache)).read_text(encoding="utf-8")
