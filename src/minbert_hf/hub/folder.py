"""The files of a model folder."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path

from transformers import PreTrainedTokenizerBase
from transformers.utils import cached_file

from minbert_hf.data.atomic import staged
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.model.graph import GRAPH_FILE
from minbert_hf.model.modeling import MinBertForMultitask

TEMPLATES = Path(__file__).with_name("templates")
ENDPOINT_FILES = ("handler.py", "requirements.txt")
CONFIG_FILE, CARD_FILE, PLOT_FOLDER, AGREEMENT_FILE = "config.json", "README.md", "plots", "agreement.json"
CURVES_FILE = f"{PLOT_FOLDER}/curves.png"
WEIGHT_FILES = ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
ONNX_FILES = (CONFIG_FILE, GRAPH_FILE, *TOKENIZER_FILES, CARD_FILE, AGREEMENT_FILE)
PLOT_LINK = re.compile(rf"!\[(?:Dev scores and losses|Confusion matrix of) .*\]\(({PLOT_FOLDER}/[a-z0-9-]+\.png)\)")


def files_in(folder: Path) -> list[str]:
    """All files, by their paths within the folder."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def plot_files(record: RunRecord) -> dict[str, str]:
    """The path of each confusion matrix that a run draws, by task."""
    names = slugs(record.results).items()
    return {task: f"{PLOT_FOLDER}/confusion-{slug}.png" for task, slug in names if record.results[task].confusion}


def linked_plots(card: str) -> list[str]:
    """The plots of ours that a card shows. A picture that its author added is not among them."""
    return PLOT_LINK.findall(card)


def model_digest(name: str) -> str:
    """Stands for a model's config, weights and tokenizer, wherever they lie. A Hub repo must have been loaded."""
    folder = Path(cached_file(name, CONFIG_FILE)).parent
    content = hashlib.sha256()
    for path in sorted(path for names in (CONFIG_FILE, *WEIGHT_FILES, *TOKENIZER_FILES) for path in folder.glob(names)):
        with path.open("rb") as file:
            content.update(hashlib.file_digest(file, "sha256").digest())
    return content.hexdigest()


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
