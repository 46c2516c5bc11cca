"""The files by which a sentence-transformers folder defines its vectors.

They are read in any layout, and written in the older one, which every version and text-embeddings-inference read.
"""

import json
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from safetensors.torch import load_file, save_file
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file

from minbert_hf.model.embedding import ACTIVATIONS, Dense, Embedding, Projection, Step
from minbert_hf.model.errors import MinBertError

MODULES_FILE = "modules.json"
TRANSFORMER_FILE = "sentence_bert_config.json"
MODEL_FILE = "config_sentence_transformers.json"
POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "mean": "pooling_mode_mean_tokens",
    "max": "pooling_mode_max_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
}
# What a module's further settings must be, if it states them.
USUAL_SETTINGS = {
    "transformer_task": "feature-extraction",
    "module_input_name": "sentence_embedding",
    "use_residual": False,
    "query_length": None,
    "document_length": None,
    "processing_kwargs": None,
}


class SentenceModules(NamedTuple):
    """A definition of sentence vectors, with its weights."""

    embedding: Embedding
    projection: Projection


class UnknownModule(MinBertError):
    """The folder defines its vectors in a way that we cannot follow."""


def read_modules(name: str | Path, hidden_size: int) -> SentenceModules | None:
    """Those of the folder or repo `name`, whose encoder has this `hidden_size`; None if it has none."""
    modules = _read_json(name, MODULES_FILE)
    if not modules:
        return None
    kinds = [_kind(module["type"]) for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or modules[0]["path"]:
        raise UnknownModule(f"its modules are {', '.join(kinds)}, and not a Transformer at the top and a Pooling")
    transformer = _settings(name, TRANSFORMER_FILE)
    pooling = _settings(name, f"{modules[1]['path']}/config.json")
    if not pooling:
        raise UnknownModule("the config.json of its pooling is missing")
    model = _read_json(name, MODEL_FILE)
    prompts = model.get("prompts") or {}
    if any(prompts.values()) and not pooling.get("include_prompt", True):
        raise UnknownModule("its pooling leaves out the prompt")

    paths = [module["path"] for module in modules[2:]]
    embedding = Embedding(
        pooling=_pooling_mode(pooling),
        steps=[_step(name, path, kind) for path, kind in zip(paths, kinds[2:], strict=True)],
        max_tokens=transformer.get("max_seq_length"),
        lower_case=transformer.get("do_lower_case", False),
        prompts=prompts,
        default_prompt=model.get("default_prompt_name"),
        kept_size=model.get("truncate_dim"),
        similarity=model.get("similarity_fn_name") or "cosine",
    )
    projection = Projection(embedding, hidden_size)
    for path, step in zip(paths, projection.steps, strict=True):
        if isinstance(step, Dense):
            step.load_state_dict(load_file(_weights_file(name, path)))
    return SentenceModules(embedding, projection)


def write_modules(modules: SentenceModules, hidden_size: int, max_tokens: int, folder: Path) -> None:
    """Write the `modules` into the `folder` of an encoder with this `hidden_size`, which reads `max_tokens`."""
    embedding = modules.embedding
    kinds = ["Transformer", "Pooling", *(step["type"] for step in embedding.steps)]
    paths = [f"{index}_{kind}" if index else "" for index, kind in enumerate(kinds)]
    optional = {
        "prompts": embedding.prompts,
        "default_prompt_name": embedding.default_prompt,
        "truncate_dim": embedding.kept_size,
    }
    contents: dict[str, Any] = {
        MODULES_FILE: [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for index, (path, kind) in enumerate(zip(paths, kinds, strict=True))
        ],
        TRANSFORMER_FILE: {
            "max_seq_length": min(embedding.max_tokens or max_tokens, max_tokens),
            "do_lower_case": embedding.lower_case,
        },
        MODEL_FILE: {"similarity_fn_name": embedding.similarity} | {key: one for key, one in optional.items() if one},
        f"{paths[1]}/config.json": {
            "word_embedding_dimension": hidden_size,
            **{flag: mode == embedding.pooling for mode, flag in POOLING_FLAGS.items()},
        },
    }
    for path, step in zip(paths[2:], modules.projection.steps, strict=True):
        if isinstance(step, Dense):
            (folder / path).mkdir(exist_ok=True)
            save_file(step.state_dict(), folder / path / SAFE_WEIGHTS_NAME)
            activation = type(step.activation)
            contents[f"{path}/config.json"] = {
                "in_features": step.linear.in_features,
                "out_features": step.linear.out_features,
                "bias": step.linear.bias is not None,
                "activation_function": f"{activation.__module__}.{activation.__name__}",
            }
    (folder / paths[1]).mkdir(exist_ok=True)
    for file, content in contents.items():
        (folder / file).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _kind(class_path: str) -> str:
    """A class of another package keeps its whole path, whatever its name."""
    return class_path.rpartition(".")[2] if class_path.startswith("sentence_transformers.") else class_path


def _pooling_mode(settings: dict[str, Any]) -> Any:
    flags = {flag: mode for mode, flag in POOLING_FLAGS.items()}
    flagged = [flags.get(key, key) for key, is_on in settings.items() if key.startswith("pooling_mode_") and is_on]
    stated = settings.get("pooling_mode") or flagged or "mean"
    modes = [stated] if isinstance(stated, str) else stated
    if modes not in (["mean"], ["cls"]):
        raise UnknownModule(f"it pools by {' and '.join(modes)}, and not by the mean or [CLS]")
    return modes[0]


def _step(name: str | Path, path: str, kind: str) -> Step:
    if kind not in ("Normalize", "Dense"):
        raise UnknownModule(f"it has a module {kind}")
    settings = _settings(name, f"{path}/config.json")
    if kind == "Normalize":
        return {"type": kind}
    package, _, activation = settings.get("activation_function", "torch.nn.Tanh").rpartition(".")
    if not package.startswith("torch.nn") or activation not in ACTIVATIONS:
        raise UnknownModule(f"its module {path} ends in {activation}")
    size = settings["out_features"]
    return {"type": kind, "size": size, "bias": settings.get("bias", True), "activation": activation}


def _settings(name: str | Path, file: str) -> dict[str, Any]:
    settings = _read_json(name, file)
    for key, usual in USUAL_SETTINGS.items():
        if settings.get(key) and settings[key] != usual:
            raise UnknownModule(f"its {file} sets {key}")
    return settings


def _weights_file(name: str | Path, path: str) -> str:
    file = _find(name, f"{path}/{SAFE_WEIGHTS_NAME}")
    if file is None:
        raise UnknownModule(f"its module {path} has no {SAFE_WEIGHTS_NAME}; sentence-transformers writes one on saving")
    return file


def _read_json(name: str | Path, file: str) -> Any:
    path = _find(name, file)
    return {} if path is None else json.loads(Path(path).read_bytes())


def _find(name: str | Path, file: str) -> str | None:
    if PurePosixPath(file).is_absolute() or ".." in PurePosixPath(file).parts:
        raise UnknownModule(f"it names {file}, which is outside its folder")
    if Path(name).is_dir():  # `cached_file` raises for a folder's missing config.json
        return str(Path(name, file)) if Path(name, file).is_file() else None
    return _from_hub(str(name), file)


@cache  # each fold of a run reads the backbone again
def _from_hub(repo: str, file: str) -> str | None:
    return cached_file(repo, file, _raise_exceptions_for_missing_entries=False)
