"""One BERT encoder for many tasks. Importing this package registers its classes with transformers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
    TokenizersBackend,
)
from transformers.pipelines import PIPELINE_REGISTRY

from minbert_hf.model.backends import LOADERS
from minbert_hf.model.configuration import MinBertConfig
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.migrations import PACKED_GRAPH
from minbert_hf.model.modeling import MinBertForMultitask, MinBertForTokenClassification, MinBertModel
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.tasks import Task
from minbert_hf.serving.migrations import PackedGraphBackend
from minbert_hf.serving.onnx_backend import OnnxBackend
from minbert_hf.serving.pipeline import MultitaskPipeline

AutoConfig.register(MinBertConfig.model_type, MinBertConfig, exist_ok=True)
AutoModel.register(MinBertConfig, MinBertModel, exist_ok=True)
AutoModelForSequenceClassification.register(MinBertConfig, MinBertForMultitask, exist_ok=True)
AutoModelForTokenClassification.register(MinBertConfig, MinBertForTokenClassification, exist_ok=True)
AutoTokenizer.register(MinBertConfig, TokenizersBackend, exist_ok=True)
PIPELINE_REGISTRY.register_pipeline("minbert", MultitaskPipeline, AutoModelForSequenceClassification, type="text")
LOADERS["onnx"] = OnnxBackend.load
LOADERS[PACKED_GRAPH] = PackedGraphBackend.load

if TYPE_CHECKING:
    from minbert_hf.exporting.export import export
    from minbert_hf.hub.push import push
    from minbert_hf.recipes.recipe import Recipe
    from minbert_hf.serving.scoring import evaluate
    from minbert_hf.training.run import train

__all__ = [
    "MinBertConfig",
    "MinBertError",
    "MinBertForMultitask",
    "MinBertForTokenClassification",
    "MinBertModel",
    "Predictor",
    "Recipe",
    "Task",
    "evaluate",
    "export",
    "push",
    "train",
]

# Loaded on first use, as serving needs neither datasets nor evaluate.
_LAZY = {
    "Recipe": "recipes.recipe",
    "train": "training.run",
    "evaluate": "serving.scoring",
    "export": "exporting.export",
    "push": "hub.push",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
