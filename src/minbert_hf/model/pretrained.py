"""Loading that never leaves a trained tensor random, and saving that keeps the code with the weights."""

import shutil
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

from safetensors import SafetensorError
from transformers import PreTrainedModel
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file

from .configuration import MinBertConfig
from .errors import MinBertError
from .families import FAMILIES

AUTO_MAP = {
    "AutoConfig": "configuration.MinBertConfig",
    "AutoModel": "modeling.MinBertModel",
    "AutoModelForSequenceClassification": "modeling.MinBertForMultitask",
    "AutoModelForTokenClassification": "modeling.MinBertForTokenClassification",
}
PREFIX = "bert"  # of our encoder's tensors, whatever the family
LOADING_DEFAULTS = {
    "use_safetensors": True,
    "use_kernels": False,  # or transformers would fetch and run code from the Hub once the model is on a GPU
    # The families' names do not clash, so they can be renamed before the config is read.
    "key_mapping": {
        **{rf"^{family.prefix}\.": f"{PREFIX}." for family in FAMILIES.values() if family.prefix != PREFIX},
        **{pattern: ours for family in FAMILIES.values() for pattern, ours in family.renamings().items()},
        r"^head\.": f"{PREFIX}.pooler.",  # ModernBERT's
    },
}
HUB_OPTIONS = ("cache_dir", "force_download", "proxies", "token", "revision", "local_files_only", "subfolder")


def code_files() -> list[Path]:
    """The source files that a saved model carries."""
    return sorted(Path(__file__).parent.glob("[!_]*.py"))


class MinBertPreTrainedModel(PreTrainedModel):
    """The base of both models."""

    config: MinBertConfig
    config_class = MinBertConfig
    base_model_prefix = PREFIX
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules: ClassVar = ["Embeddings", "Layer", "ModernEmbeddings", "ModernLayer"]
    _keys_to_ignore_on_load_unexpected: ClassVar = [
        *sorted({rf"^{name}\." for family in FAMILIES.values() for name in family.mlm_head}),
        r"position_ids$",
    ]

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Self:
        """As in transformers, but a tensor that the checkpoint lacks is an error, unless it is expected to be new."""
        name = pretrained_model_name_or_path
        wants_report = kwargs.pop("output_loading_info", False)
        options = deepcopy(LOADING_DEFAULTS) | kwargs
        if name is not None and options["use_safetensors"] and "variant" not in kwargs:
            _refuse_pickled_weights(name, {key: kwargs[key] for key in HUB_OPTIONS if key in kwargs})
        try:
            model, report = super().from_pretrained(name, *args, output_loading_info=True, **options)
        except SafetensorError as error:
            raise MinBertError(f"The weights of {name} are damaged: {error}.") from None
        is_ours = any(architecture.startswith("MinBert") for architecture in model.config.architectures or [])
        may_be_new = ["pooler."]  # some backbones have none
        if not is_ours or "tasks" in kwargs:
            may_be_new.append("heads.")
        if "embedding" in kwargs:
            may_be_new.append("projection.")
        if missing := _missing_tensors(report, tuple(may_be_new)):
            raise MinBertError(f"{name} lacks {len(missing)} of the model's tensors, such as {min(missing)}.")
        return (model, report) if wants_report else model  # type: ignore[return-value]

    def save_pretrained(self, save_directory: str | Path, is_main_process: bool = True, **kwargs: Any) -> None:
        """As in transformers, and with the code that loads the model where this package is not installed."""
        if is_main_process:  # first, since `push_to_hub=True` uploads before it returns
            Path(save_directory).mkdir(parents=True, exist_ok=True)
            for file in code_files():
                shutil.copyfile(file, Path(save_directory, file.name))
        shared_config = self.config
        self.config = deepcopy(shared_config)
        self.config.auto_map = dict(AUTO_MAP)
        if not hasattr(self, "heads"):  # a config must not list heads that the weights lack
            self.config.update({"tasks": [], "task": None, "embedding": None})
        try:
            # The original format would bring back a backbone's `roberta.` prefix and `gamma` / `beta` names.
            super().save_pretrained(save_directory, is_main_process, **kwargs | {"save_original_format": False})
        finally:
            self.config = shared_config


def _refuse_pickled_weights(name: str | Path, hub_options: dict[str, Any]) -> None:
    """For a repo without safetensors, transformers would ask a bot to open a pull request on it."""
    find = partial(cached_file, name, _raise_exceptions_for_missing_entries=False, **hub_options)
    try:
        is_missing = find(SAFE_WEIGHTS_NAME) is None and find(SAFE_WEIGHTS_INDEX_NAME) is None
    except OSError:  # the config is read first, and says what is wrong with the name
        return
    if is_missing:
        config = MinBertConfig.from_pretrained(name, **hub_options)
        if config.onnx:
            raise MinBertError(f"{name} is an ONNX export, which has no torch weights. Load it with `Predictor`.")
        raise MinBertError(
            f"{name} has no {SAFE_WEIGHTS_NAME}, and weights are read only from safetensors. To convert a "
            "pytorch_model.bin, get a copy with `huggingface_hub.snapshot_download(REPO, local_dir=DIR)`, run "
            "`transformers.AutoModel.from_pretrained(DIR).save_pretrained(DIR)`, and name DIR here."
        )


def _missing_tensors(report: dict[str, Any], may_be_new: tuple[str, ...]) -> set[str]:
    """Those that transformers has left random by its loading `report`, apart from the parts that `may_be_new`."""
    not_loaded = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    return {name for name in not_loaded if not name.removeprefix(f"{PREFIX}.").startswith(may_be_new)}
