"""Loading that never leaves a trained tensor random, and saving that keeps the code with the weights."""

import shutil
from copy import deepcopy
from pathlib import Path
from typing import Any, ClassVar, Self

from safetensors import SafetensorError
from transformers import PreTrainedModel

from .configuration import MinBertConfig
from .errors import MinBertError

AUTO_MAP = {
    "AutoConfig": "configuration.MinBertConfig",
    "AutoModel": "modeling.MinBertModel",
    "AutoModelForSequenceClassification": "modeling.MinBertForMultitask",
}


def code_files() -> list[Path]:
    """The source files that a saved model carries."""
    return sorted(Path(__file__).parent.glob("[!_]*.py"))


class MinBertPreTrainedModel(PreTrainedModel):
    config: MinBertConfig
    config_class = MinBertConfig
    base_model_prefix = "bert"
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules: ClassVar = ["Embeddings", "Layer"]
    _keys_to_ignore_on_load_unexpected: ClassVar = [r"^cls\.", r"^lm_head\.", r"position_ids$"]

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Self:
        wants_report = kwargs.pop("output_loading_info", False)
        # With `use_kernels`, transformers would fetch and run code from the Hub once the model is on a GPU.
        defaults = {"use_safetensors": True, "use_kernels": False, "key_mapping": {r"^roberta\.": "bert."}}
        try:
            model, report = super().from_pretrained(
                pretrained_model_name_or_path, *args, output_loading_info=True, **defaults | kwargs
            )
        except SafetensorError as error:
            raise MinBertError(f"The weights of {pretrained_model_name_or_path} are damaged: {error}.") from None
        # New heads are expected on a stock checkpoint, or when the caller lists the tasks.
        ours = any(name.startswith("MinBert") for name in model.config.architectures or [])
        may_be_new = ("pooler.",) if ours and "tasks" not in kwargs else ("pooler.", "heads.")
        absent = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
        if absent := {name for name in absent if not name.removeprefix("bert.").startswith(may_be_new)}:
            raise MinBertError(
                f"{pretrained_model_name_or_path} lacks {len(absent)} of the model's tensors, such as {min(absent)}."
            )
        return (model, report) if wants_report else model  # type: ignore[return-value]

    def save_pretrained(self, save_directory: str | Path, is_main_process: bool = True, **kwargs: Any) -> None:
        if is_main_process:  # first, since `push_to_hub=True` uploads before it returns
            Path(save_directory).mkdir(parents=True, exist_ok=True)
            for file in code_files():
                shutil.copyfile(file, Path(save_directory, file.name))
        shared = self.config
        self.config = deepcopy(shared)
        self.config.auto_map = dict(AUTO_MAP)
        if not hasattr(self, "heads"):  # a config must not list heads that the weights lack
            self.config.update({"tasks": [], "task": None})
        try:
            # The original format would bring back a backbone's `roberta.` prefix and `gamma` / `beta` names.
            super().save_pretrained(save_directory, is_main_process, **kwargs | {"save_original_format": False})
        finally:
            self.config = shared
