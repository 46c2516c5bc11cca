"""The files of a model folder."""

import json
import re
import shutil
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path

from transformers import PreTrainedTokenizerBase

from minbert_hf.data.atomic import staged
from minbert_hf.model.graph import GRAPH_FILE
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.pretrained import code_files

TEMPLATES = Path(__file__).with_name("templates")
ENDPOINT_FILES = ("handler.py", "requirements.txt")
CARD_FILE, PLOT_FOLDER, AGREEMENT_FILE = "README.md", "plots", "agreement.json"
# Named one by one, so that nothing else that lies in a folder is ever published or replaced.
PUBLISHED = (
    *("config.json", "model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json"),
    *("tokenizer.json", "tokenizer_config.json"),
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json", "1_Pooling/config.json"),
    *(CARD_FILE, f"{PLOT_FOLDER}/curves.png", f"{PLOT_FOLDER}/confusion-*.png"),
    *(*ENDPOINT_FILES, GRAPH_FILE, AGREEMENT_FILE),
)


def published_files(folder: Path) -> list[Path]:
    patterns = [*PUBLISHED, *(file.name for file in code_files())]
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def save_model(model: MinBertForMultitask, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """All that any interface needs to use the model. A failure leaves the folder's earlier model whole."""
    with staged(folder) as staging:
        model.save_pretrained(staging)
        tokenizer.save_pretrained(staging)
        save_sentence_transformers_files(model, tokenizer, staging)
        for name in ENDPOINT_FILES:
            shutil.copyfile(TEMPLATES / name, staging / name)


def save_sentence_transformers_files(
    model: MinBertForMultitask, tokenizer: PreTrainedTokenizerBase, folder: Path
) -> None:
    """Mean pooling, in the older layout: it is the one that every version and text-embeddings-inference read."""
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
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


def slugs(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """A distinct name for each task that is safe in a path, a URL and a repo name."""
    result: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "task"
        candidates = chain([stem], (f"{stem}-{number}" for number in count(2)))
        result[name] = next(slug for slug in candidates if slug not in {*taken, *result.values()})
    return result
