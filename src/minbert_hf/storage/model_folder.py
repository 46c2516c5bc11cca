"""The files of a model folder."""

import hashlib
import json
import shutil
from pathlib import Path

from transformers import PreTrainedTokenizerBase
from transformers.utils import cached_file

from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.storage.atomic import staged
from minbert_hf.storage.sentence_modules import SentenceModules, write_modules

TEMPLATES = Path(__file__).with_name("templates")
CONFIG_FILE = "config.json"
CARD_FILE = "README.md"
WEIGHT_FILES = ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
ENDPOINT_FILES = ("handler.py", "requirements.txt")


def save_model(model: MinBertForMultitask, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """Write all that any interface needs to use a `model`. A failure leaves the `folder`'s earlier model whole."""
    with staged(folder) as staging:
        model.save_pretrained(staging)
        save_tokenizer(tokenizer, staging)
        save_sentence_modules(model, tokenizer, staging)
        for name in ENDPOINT_FILES:
            shutil.copyfile(TEMPLATES / name, staging / name)


def save_sentence_modules(model: MinBertForMultitask, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """Write the files with which sentence-transformers gives the embeddings of `model`."""
    modules = SentenceModules(model.config.get_embedding(), model.projection)
    write_modules(modules, model.config.hidden_size, tokenizer.model_max_length, folder)


def save_tokenizer(tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """Write the `tokenizer` into `folder`, in a form that transformers 4 loads too."""
    tokenizer.save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    settings = json.loads(path.read_bytes())
    if settings["tokenizer_class"] == "TokenizersBackend":
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    if isinstance(settings.get("extra_special_tokens"), list):
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    settings["model_input_names"] = tokenizer.model_input_names  # its default there has token types
    path.write_text(json.dumps(settings, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def files_in(folder: Path) -> list[str]:
    """All files, by their paths within `folder`."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def model_digest(name: str) -> str:
    """A hash of the config, weights and tokenizer of the folder `name`, or of a Hub repo that has been loaded."""
    folder = Path(cached_file(name, CONFIG_FILE)).parent
    paths = [path for pattern in (CONFIG_FILE, *WEIGHT_FILES, *TOKENIZER_FILES) for path in folder.glob(pattern)]
    content = hashlib.sha256()
    for path in sorted(paths):
        with path.open("rb") as file:
            content.update(hashlib.file_digest(file, "sha256").digest())
    return content.hexdigest()
