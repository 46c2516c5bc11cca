"""A repo on the Hub that is about to be written to: what it holds, and who can see it."""

import json
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Self

from huggingface_hub import HfApi

from minbert_hf.hub.folder import CARD_FILE, CONFIG_FILE, WEIGHT_FILES, linked_plots
from minbert_hf.model.errors import MinBertError

MULTITASK = "a minbert model"
ONNX_EXPORT = "an ONNX export"


@dataclass(frozen=True)
class Repo:
    name: str  # with its namespace
    url: str
    visibility: str
    our_files: list[str]  # those of an earlier push that the next one may not have

    @classmethod
    def open(cls, name: str, public: bool, kind: str) -> Self:
        """Create the repo if it is new. One that holds another kind of model is refused: the two would be mixed."""
        api = HfApi()
        url = api.create_repo(name, private=not public, exist_ok=True)  # a bare name gets the user's namespace
        info = api.model_info(url.repo_id)
        files = [sibling.rfilename for sibling in info.siblings or ()]

        def read(file: str) -> str:
            with tempfile.TemporaryDirectory() as cache:  # the user's cache may be read-only
                return Path(api.hf_hub_download(url.repo_id, file, cache_dir=cache)).read_text(encoding="utf-8")

        held = _kind(json.loads(read(CONFIG_FILE))) if CONFIG_FILE in files else kind
        if held != kind:
            raise MinBertError(f"The repo {url.repo_id} holds {held}, and this is {kind}. Push it to another repo.")
        plots = linked_plots(read(CARD_FILE)) if CARD_FILE in files and kind == MULTITASK else []
        weights = () if kind == ONNX_EXPORT else WEIGHT_FILES
        ours = [file for file in files if file in plots or any(fnmatch(file, pattern) for pattern in weights)]
        return cls(url.repo_id, str(url), "private" if info.private else "public", ours)


def kind_of_folder(folder: Path) -> str:
    return _kind(json.loads((folder / CONFIG_FILE).read_bytes()))


def _kind(config: dict[str, Any]) -> str:
    if config.get("model_type") == "minbert":
        return ONNX_EXPORT if config.get("onnx") else MULTITASK
    is_classifier = any(name.endswith("ForSequenceClassification") for name in config.get("architectures") or ())
    return "a stock classifier" if is_classifier else "a stock model"
