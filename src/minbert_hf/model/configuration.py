"""The encoder's dimensions and the list of tasks."""

from copy import deepcopy
from dataclasses import asdict, field
from pathlib import Path
from typing import Any

from transformers import AutoConfig, PreTrainedConfig

from .embedding import Embedding
from .errors import MinBertError, suggest
from .families import Family, family_of
from .migrations import CONFIG_FORMAT, upgrade_config
from .tasks import Task

# Entries of a stock config that describe its own head or code.
STOCK_ONLY = ("id2label", "label2id", "problem_type", "auto_map", "gradient_checkpointing", "sentence_transformers")
# Those that are kept from a family whose config has other names than BERT's.
ABOUT_CHECKPOINT = ("architectures", "dtype", "torch_dtype", "transformers_version", "_commit_hash")
ENCODER_FIELDS = (
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act"),
    *("hidden_dropout_prob", "attention_probs_dropout_prob", "max_position_embeddings", "type_vocab_size"),
    *("initializer_range", "layer_norm_eps", "pad_token_id"),
)


class MinBertConfig(PreTrainedConfig):
    """The fields of `BertConfig`, and these.

    Args:
        format: The number of the stored format. Earlier ones are upgraded as they are read.
        encoder_type: The stock architecture that the encoder equals.
        family_settings: Those fields of its config that BERT's does not have.
        embedding: The fields of `Embedding`, if the backbone defined its own sentence vectors.
        sep_token_id: The separator by which a pair is recognised.
        second_text_type: The token type that the tokenizer gives to the second text of a pair.
        tasks: One entry per head, with the fields of `Task`.
        task: The task that answers when a call names none; by default the first that is not a span task.
        caveat: What a reader of this model's scores must know.
        onnx: In an ONNX export, the precision of its graph.
    """

    model_type = "minbert"

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float | int = 0.1
    attention_probs_dropout_prob: float | int = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    pad_token_id: int = 0
    format: int = CONFIG_FORMAT
    sep_token_id: int | None = None
    second_text_type: int | None = None
    encoder_type: str = "bert"
    family_settings: dict[str, Any] = field(default_factory=dict)
    embedding: dict[str, Any] | None = None
    tasks: list[Any] = field(default_factory=list)
    task: str | None = None
    caveat: str | None = None
    onnx: str | None = None

    @classmethod
    def get_config_dict(cls, name: Any, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Read the config of the folder or repo `name`: our own, or a stock one, which is converted."""
        is_local = Path(name).exists()
        if not is_local and not _could_be_repo(str(name)):
            raise MinBertError(f"The model folder {name} does not exist.")
        try:
            values, kwargs = super().get_config_dict(name, **kwargs)
        except OSError as error:
            if is_local:
                raise
            raise _not_found(name, error) from error
        if not values:
            raise MinBertError(f"{name} is not a model: it has no config.json.")
        if values.get("model_type") != cls.model_type:
            values = _from_stock(values) | {"model_type": cls.model_type, "format": CONFIG_FORMAT}
        return values, kwargs

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """Build the config from stored values of any format. `kwargs` are a caller's changes."""
        loaded = super().from_dict(upgrade_config(config_dict), **kwargs)
        config = loaded[0] if kwargs.get("return_unused_kwargs") else loaded
        if config.tasks:
            config.select_task(config.task)
            config._refuse_other_labels(kwargs)
        return loaded

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        family_of(self.encoder_type)
        if kwargs.get("is_decoder") or kwargs.get("position_embedding_type", "absolute") != "absolute":
            raise MinBertError("minBERT loads only bidirectional encoders with absolute position embeddings.")
        self.select_task(self.task)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "tasks":  # stored as JSON values, however they were given
            value = [asdict(task) if isinstance(task, Task) else task for task in value]
        if isinstance(value, Embedding):
            value = asdict(value)
        super().__setattr__(name, value)

    @property
    def family(self) -> Family:
        """What is particular to the stock architecture."""
        return family_of(self.encoder_type)

    @property
    def runtime(self) -> str:
        """What runs the model: `torch`, or a kind of ONNX graph."""
        return getattr(self, "former_runtime", "onnx") if self.onnx else "torch"

    @property
    def embedding_size(self) -> int:
        """How many numbers a sentence vector has."""
        return self.get_embedding().size(self.hidden_size)

    @property
    def first_position(self) -> int:
        """The position id of a sequence's first token."""
        return self.pad_token_id + 1 if self.family.positions_follow_padding_id else 0

    @property
    def max_tokens(self) -> int:
        """The longest sequence that has position vectors."""
        return self.max_position_embeddings - self.first_position

    @property
    def separator(self) -> int:
        """`sep_token_id`, for code that cannot do without it."""
        if self.sep_token_id is None:
            raise MinBertError("Set `sep_token_id` in the config: pairs are recognised by their separator.")
        return self.sep_token_id

    def to_stock(self, **changes: Any) -> PreTrainedConfig:
        """The config of the stock architecture with the same encoder, and with these `changes`."""
        family = self.family
        translated = {*family.config_names.values(), *family.constants}
        values = {name: getattr(self, name) for name in ENCODER_FIELDS if name not in translated}
        values |= {stock: getattr(self, ours) for stock, ours in family.config_names.items()}
        values |= deepcopy(self.family_settings) | changes
        if "layer_types" in values:
            values["layer_types"] = values["layer_types"][: values["num_hidden_layers"]]
        return AutoConfig.for_model(self.encoder_type, **values)

    def get_embedding(self) -> Embedding:
        """How the model makes a sentence vector."""
        return Embedding(**self.embedding or {})

    def all_tasks(self) -> dict[str, Task]:
        """The tasks by name."""
        tasks = {task.name: task for task in map(Task.from_dict, self.tasks)}
        if len(tasks) < len(self.tasks):
            raise MinBertError("Two tasks have the same name.")
        return tasks

    def get_task(self, name: str | None = None) -> Task:
        """The task of this `name`, or the default one."""
        tasks = self.all_tasks()
        if not tasks:
            raise MinBertError("This model has no task heads. Train some with `minbert train`.")
        if name is None:
            name = self.task or min(tasks.values(), key=lambda task: task.reads_tokens).name
        if name not in tasks:
            raise MinBertError(f"This model has no task {name!r}. {suggest(name, tasks)}")
        return tasks[name]

    def select_task(self, name: str | None) -> None:
        """Make `name` the default task, and describe it in the fields that pipelines and `Trainer` read."""
        if self.tasks or name is not None:
            task = self.get_task(name)
            self.task = name
            self.update(label_fields(task))

    def replace_task(self, task: Task) -> None:
        """Put `task` in the place of the one of its name."""
        self.tasks = list((self.all_tasks() | {task.name: task}).values())

    def _refuse_other_labels(self, changes: dict[str, Any]) -> None:
        """A stock model would get a new head for other labels. Ours would keep its own, and mislead."""
        for name in ("num_labels", "id2label", "label2id", "problem_type"):
            wanted = changes.get(name)
            own = getattr(self, name)
            if isinstance(wanted, dict) and name == "id2label":
                wanted = {int(number): label for number, label in wanted.items()}
            if wanted not in (None, own):
                raise MinBertError(
                    f"`{name}` is {wanted!r:.80}, but the head of task {self.get_task().name!r} has {own!r:.80}. "
                    "To add a task, train a recipe with this model as its `backbone`, or load it with "
                    "tasks=[*config.tasks, Task(NAME, labels=[...])], task=NAME."
                )


def label_fields(task: Task) -> dict[str, Any]:
    """The entries by which a stock config describes a head like that of `task`."""
    names = task.output.names(task.name)
    return {
        "id2label": dict(enumerate(names)),
        "label2id": {name: index for index, name in enumerate(names)},
        "problem_type": task.output.problem_type,
        # `CrossEncoder` would put a sigmoid on a single output.
        "sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"},
    }


def _from_stock(values: dict[str, Any]) -> dict[str, Any]:
    """The `values` of a stock config, under our names."""
    model_type = values.get("model_type", "")
    family = family_of(model_type)
    kept = {key: value for key, value in values.items() if key not in STOCK_ONLY}
    if not family.config_names and not family.own_fields:
        return kept | {"encoder_type": model_type}
    stock = AutoConfig.for_model(**deepcopy(kept)).to_dict()  # which adds the family's defaults
    return {
        **{name: kept[name] for name in ABOUT_CHECKPOINT if name in kept},
        **{name: stock[name] for name in ENCODER_FIELDS if name in stock},
        **{ours: stock[name] for name, ours in family.config_names.items()},
        **family.constants,
        "family_settings": {name: stock[name] for name in family.own_fields},
        "encoder_type": model_type,
    }


def _could_be_repo(name: str) -> bool:
    """A Hub repo is `NAME` or `ORG/NAME`. Anything else can only be a folder."""
    looks_like_path = name.startswith((".", "/", "~")) or name.endswith("/") or "\\" in name
    return not looks_like_path and name.count("/") < 2


def _not_found(name: str | Path, hub_error: OSError) -> MinBertError:
    message = f"The model folder {name} does not exist, and the Hub gave no repo of that name."
    if Path(name).parent.is_dir():  # a folder was surely meant, and the Hub's reason would only distract
        return MinBertError(message)
    reason = str(hub_error).strip().partition("\n")[0]
    return MinBertError(f"{message} {reason}")
