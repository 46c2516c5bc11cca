"""The files of a model folder."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from transformers import PreTrainedTokenizerBase
from transformers.utils import cached_file

from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.storage.atomic import staged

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
        tokenizer.save_pretrained(staging)
        save_sentence_transformers_files(model, tokenizer, staging)
        for name in ENDPOINT_FILES:
            shutil.copyfile(TEMPLATES / name, staging / name)


def save_sentence_transformers_files(
    model: MinBertForMultitask, tokenizer: PreTrainedTokenizerBase, folder: Path, further: Sequence[str] = ()
) -> list[Path]:
    """Mean pooling, in the older layout: it is the one that every version and text-embeddings-inference read.

    The list of modules ends with some `further` kinds, such as `Dense`. Returns the folders that those must get.
    """
    modules = [("", "Transformer"), *((f"{index}_{kind}", kind) for index, kind in enumerate(["Pooling", *further], 1))]
    contents = {
        "modules.json": [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for index, (path, kind) in enumerate(modules)
        ],
        "sentence_bert_config.json": {"max_seq_length": tokenizer.model_max_length, "do_lower_case": False},
        "config_sentence_transformers.json": {"similarity_fn_name": "cosine"},
        "1_Pooling/config.json": {
            "word_embedding_dimension": model.config.hidden_size,
            "pooling_mode_cls_token": False,
            "pooling_mode_mean_tokens": True,
            "pooling_mode_max_tokens": False,
            "pooling_mode_mean_sqrt_len_tokens": False,
        },
    }
    (folder / "1_Pooling").mkdir(exist_ok=True)
    for name, content in contents.items():
        (folder / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    return [folder / path for path, _ in modules[2:]]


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
