"""The parts of a recipe. docs/recipes.md explains each field."""

from collections.abc import Hashable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_type_hints

from huggingface_hub.utils import validate_repo_id
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    create_model,
    field_serializer,
    field_validator,
    model_validator,
)

from minbert_hf.model.errors import suggest
from minbert_hf.model.pooling import TextPooling
from minbert_hf.model.tasks import Task


def is_frame(rows: Any) -> bool:
    """Whether `rows` are a pandas DataFrame."""
    return hasattr(rows, "itertuples")


def is_dataset(rows: Any) -> bool:
    """Whether `rows` are a `datasets.Dataset`."""
    return hasattr(rows, "features") and not is_frame(rows)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _absolute_if_folder(name: Any) -> Any:
    """An absolute path is how a card tells a folder from a Hub repo."""
    is_folder = isinstance(name, str | Path) and name not in ("", "auto") and Path(name).is_dir()
    return str(Path(name).resolve()) if is_folder else name


def _without_nulls(entries: Any) -> Any:
    """`null` removes an entry that a recipe inherits, or all of them."""
    if isinstance(entries, dict):
        return {name: entry for name, entry in entries.items() if entry is not None}
    return entries or {}


Fraction = Annotated[float, Field(ge=0, le=1)]
Names = Annotated[list[str], BeforeValidator(_as_list)]
ModelName = Annotated[str, BeforeValidator(_absolute_if_folder)]
WithoutNulls = BeforeValidator(_without_nulls)


class Section(BaseModel):
    """The base of all parts. An unknown key is an error that names the nearest valid one."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @staticmethod
    def expand_shorthand(value: Any) -> Any:
        """The fields that `value` stands for. Some sections may be written as a single value."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, values: Any) -> Any:
        values = cls.expand_shorthand(values)
        if isinstance(values, dict):
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r}. {cls._hint(key)}")
        return values

    @classmethod
    def _hint(cls, key: str) -> str:
        for name, field in cls.model_fields.items():
            if key in getattr(field.annotation, "model_fields", ()):
                return f"Did you mean '{name}.{key}'?"
        return suggest(key, cls.model_fields)


class Columns(Section):
    """The names of a table's columns, where they are not the usual ones."""

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    id: str | None = None


class Budget(Section):
    """How many rows a run draws from a source or for an objective."""

    epochs: PositiveFloat | None = None
    rows: PositiveInt | None = None

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.epochs and self.rows:
            raise ValueError("give `epochs` or `rows`, not both.")
        return self


class Source(Budget):
    """Where some rows are, and how to read them."""

    file: Path | None = None
    hub: str | None = None
    subset: str | None = None
    split: str | None = None
    course_file: str | None = None
    dataset: Any = None
    columns: Columns = Columns()
    encoding: str | None = None
    sheet: str | None = None
    header: bool = True
    range: tuple[float, float] | None = None
    classes: dict[str, Names] | None = None
    class_names: list[str] | None = None
    labelled: bool = True
    credit: str | None = None

    @staticmethod
    def expand_shorthand(value: Any) -> Any:
        """The fields of a source whose `value` may be a bare file name or dataset."""
        if isinstance(value, dict | Source):
            return value
        return {"file": value} if isinstance(value, str | Path) else {"dataset": value}

    @model_validator(mode="after")
    def _has_one_location(self, info: ValidationInfo) -> Self:
        locations = [self.file is not None, self.dataset is not None, bool(self.hub or self.course_file)]
        if sum(locations) != 1:
            raise ValueError("name one place for the rows: a `file` or a `hub` dataset.")
        if (
            self.dataset is not None
            and not (is_frame(self.dataset) or is_dataset(self.dataset))
            and info.context != "record"
        ):
            raise ValueError(
                "expected one file name, DataFrame or `datasets.Dataset`. Further sources go under `extra`."
            )
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("`range` must be [lowest, highest].")
        return self

    @field_serializer("dataset", when_used="json")
    def _dataset_by_name_only(self, dataset: Any) -> str | None:
        return None if dataset is None else "in memory"

    def rows_key(self, role: str) -> Hashable:
        """The same for two sources that have the same texts in the same order. `role` is as for `hub_split`."""
        file = self.file and self.file.resolve()
        split = self.hub and self.hub_split(role)
        location = (file, self.hub, self.subset, split, self.course_file, id(self.dataset))
        return location, self.encoding, self.sheet, self.header, self.columns.text, self.columns.text_pair

    def hub_split(self, role: str) -> str:
        """The split to read of a Hub dataset. `role` is `train`, `extra`, `dev` or `test`."""
        return self.split or {"dev": "validation", "test": "test"}.get(role, "train")


# The fields of `Task` that a recipe may state. One that is left out comes from the backbone's head of the same name,
# from the rows, or from the default.
TASK_FIELDS = [field.name for field in fields(Task) if field.name not in ("name", "numbered")]
if TYPE_CHECKING:  # mypy cannot see fields that are made at run time

    class StatedTask(Section):
        def __getattr__(self, name: str) -> Any: ...

else:
    _optional = {name: (get_type_hints(Task)[name] | None, None) for name in TASK_FIELDS}
    StatedTask = create_model("StatedTask", __base__=Section, **_optional)


class TaskRecipe(StatedTask):
    """A task's sources, and how it is trained and scored. It also has the fields of `Task`."""

    train: Source
    dev: Source | None = None
    test: Source | None = None
    extra: Annotated[dict[str, Source], WithoutNulls] = {}
    dev_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None

    weight: PositiveFloat = 1.0
    class_weights: Literal["balanced"] | dict[str, PositiveFloat] | None = None
    logit_adjustment: NonNegativeFloat | None = None
    head_start: Literal["random", "from_rows"] | None = None
    swap_pairs: bool = False
    ordinal_smoothing: Annotated[float, Field(ge=0, lt=0.5)] = 0.0
    metric: str | None = None
    tune_threshold: bool = False
    calibrate: bool | None = None

    @field_validator("dev", "test")
    @classmethod
    def _has_no_budget(cls, source: Source | None) -> Source | None:
        if source and (source.rows or source.epochs):
            raise ValueError("only training sources have a budget. To score fewer rows, see `evaluation.final_rows`.")
        return source

    def stated_fields(self) -> dict[str, Any]:
        """The fields of `Task` that this recipe sets."""
        return {name: getattr(self, name) for name in TASK_FIELDS if getattr(self, name) is not None}

    def training_sources(self) -> dict[str, Source]:
        """By key: `train`, then each `extra.NAME`."""
        return {"train": self.train} | {f"extra.{name}": source for name, source in self.extra.items()}

    def sources(self) -> dict[str, Source]:
        """By key: the training sources, then `dev` and `test`."""
        held_out = {"dev": self.dev, "test": self.test}
        return self.training_sources() | {key: source for key, source in held_out.items() if source is not None}


class ObjectiveRecipe(Budget):
    """A loss that trains the encoder itself, on the training rows of some tasks."""

    loss: Literal["cosent", "ranking", "simcse", "mlm"]
    tasks: Names | None = None
    weight: PositiveFloat = 1.0
    when: Literal["alongside", "before"] = "alongside"
    temperature: PositiveFloat = 0.05
    pooling: TextPooling | None = None
    mask_rate: Annotated[float, Field(gt=0, le=1)] = 0.15
    new_head: bool = False

    @property
    def compares_pairs(self) -> bool:
        """Whether it reads labelled pairs. The others read single texts."""
        return self.loss in ("cosent", "ranking")


class Distillation(Section):
    """A trained model whose outputs are targets for this one."""

    teacher: ModelName
    tasks: Names | None = None
    weight: Fraction = 0.5
    temperature: PositiveFloat = 2.0


class Optimizer(Section):
    """AdamW's learning rates and their schedule."""

    lr: PositiveFloat | None = None
    head_lr: PositiveFloat | None = None
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 0.9
    weight_decay: NonNegativeFloat = 0.01
    warmup: Fraction = 0.06
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    clip_norm: PositiveFloat | None = 1.0
    pcgrad: bool = False


class Evaluation(Section):
    """When a run is scored, and on how many rows."""

    times: PositiveInt = 4
    every_steps: PositiveInt | None = None
    rows: Annotated[int, Field(ge=2)] = 2000
    final_rows: Annotated[int, Field(ge=2)] | None = None
    train_rows: Annotated[int, Field(ge=0)] = 0
    folds: Annotated[int, Field(ge=2)] | Literal[0] | None = None
    overall: Literal["mean", "course"] = "mean"


class Checkpoint(Section):
    """When a run saves its state."""

    every_minutes: PositiveFloat | None = 10
    every_steps: PositiveInt | None = None
    keep: PositiveInt = 2


class Push(Section):
    """The Hub repo that a run's model goes to."""

    repo: str
    public: bool = False
    exports: bool = False

    @staticmethod
    def expand_shorthand(value: Any) -> Any:
        """The fields of a section whose `value` may be a bare repo name."""
        return {"repo": value} if isinstance(value, str) else value

    @field_validator("repo")
    @classmethod
    def _is_repo_name(cls, repo: str) -> str:
        validate_repo_id(repo)
        return repo
