"""The parts of a recipe. docs/recipes.md explains each field."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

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
    field_serializer,
    field_validator,
    model_validator,
)

from minbert_hf.model.errors import suggest
from minbert_hf.model.tasks import Encoding, Feature, HeadKind, Pooling


def is_folder(name: object) -> bool:
    return isinstance(name, str | Path) and bool(name) and Path(name).is_dir()


Fraction = Annotated[float, Field(ge=0, le=1)]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
# A folder is made absolute, which is how a card tells it from a Hub repo.
ModelName = Annotated[str, BeforeValidator(lambda name: str(Path(name).resolve()) if is_folder(name) else name)]
# `null` removes an entry that a recipe inherits.
WithoutNulls = BeforeValidator(
    lambda value: (
        {name: entry for name, entry in value.items() if entry is not None} if isinstance(value, dict) else value or {}
    )
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                nested = [
                    f"{name}.{key}"
                    for name, field in cls.model_fields.items()
                    if key in getattr(field.annotation, "model_fields", ())
                ]
                hint = f"Did you mean {nested[0]!r}?" if nested else suggest(key, cls.model_fields)
                raise ValueError(f"unknown key {key!r}. {hint}")
        return values


class Columns(Section):
    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    id: str | None = None


class Budget(Section):
    epochs: PositiveFloat | None = None
    rows: PositiveInt | None = None

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.epochs and self.rows:
            raise ValueError("give `epochs` or `rows`, not both.")
        return self


class Source(Budget):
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
    labelled: bool = True
    credit: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        if isinstance(value, dict | Source):
            return value
        return {"file" if isinstance(value, str | Path) else "dataset": value}

    @model_validator(mode="after")
    def _has_one_place(self, info: ValidationInfo) -> Self:
        if (self.file is not None) + (self.dataset is not None) + bool(self.hub or self.course_file) != 1:
            raise ValueError("name one place for the rows: a `file` or a `hub` dataset.")
        if self.dataset is not None and not hasattr(self.dataset, "features") and info.context != "record":
            raise ValueError("expected one file name, or a `datasets.Dataset`. Further sources go under `extra`.")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("`range` must be [lowest, highest].")
        return self

    @field_serializer("dataset", when_used="json")
    def _dataset_by_name_only(self, dataset: Any) -> str | None:
        return None if dataset is None else "in memory"


class TaskRecipe(Section):
    train: Source
    dev: Source | None = None
    test: Source | None = None
    extra: Annotated[dict[str, Source], WithoutNulls] = {}
    dev_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.1

    # The fields of `Task`. One that is left out comes from the backbone's head of this name, the data or the default.
    labels: list[str] | None = None
    range: tuple[float, float] | None = None
    pair: bool | None = None
    encoding: Encoding | None = None
    pooling: Pooling | None = None
    head: HeadKind | None = None
    features: list[Feature] | None = None
    dropout: DropoutRate | None = None

    weight: PositiveFloat = 1.0
    class_weights: Literal["balanced"] | dict[str, PositiveFloat] | None = None
    swap_pairs: bool = False
    ordinal_smoothing: Annotated[float, Field(ge=0, lt=0.5)] = 0.0
    metric: Literal["accuracy", "f1", "macro_f1", "pearson", "spearman"] | None = None
    tune_threshold: bool = False
    examples: list[str | tuple[str, str]] | None = None

    @field_validator("dev", "test")
    @classmethod
    def _is_not_drawn_from(cls, source: Source | None) -> Source | None:
        if source and (source.rows or source.epochs):
            raise ValueError("only training sources have a budget. To score fewer rows, see `evaluation.final_rows`.")
        return source

    def sources(self) -> dict[str, Source]:
        """By key: `train`, `extra.NAME`, `dev` and `test`."""
        extra = {f"extra.{name}": source for name, source in self.extra.items()}
        sources = {"train": self.train, **extra, "dev": self.dev, "test": self.test}
        return {key: source for key, source in sources.items() if source is not None}


class ObjectiveRecipe(Budget):
    """A loss that trains the encoder itself, on the training rows of some tasks."""

    loss: Literal["cosent", "ranking", "simcse", "mlm"]
    tasks: Names | None = None
    weight: PositiveFloat = 1.0
    when: Literal["alongside", "before"] = "alongside"
    temperature: PositiveFloat = 0.05
    pooling: Pooling = "mean"
    mask_rate: Annotated[float, Field(gt=0, le=1)] = 0.15
    new_head: bool = False


class Distillation(Section):
    teacher: ModelName
    tasks: Names | None = None
    weight: Fraction = 0.5
    temperature: PositiveFloat = 2.0


class Optimizer(Section):
    lr: PositiveFloat | None = None
    head_lr: PositiveFloat | None = None
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 0.9
    weight_decay: NonNegativeFloat = 0.01
    warmup: Fraction = 0.06
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    clip_norm: PositiveFloat | None = 1.0
    pcgrad: bool = False


class Evaluation(Section):
    times: PositiveInt = 4
    every_steps: PositiveInt | None = None
    rows: Annotated[int, Field(ge=2)] = 2000
    final_rows: Annotated[int, Field(ge=2)] | None = None
    train_rows: Annotated[int, Field(ge=0)] = 0
    overall: Literal["mean", "course"] = "mean"


class Checkpoint(Section):
    every_minutes: PositiveFloat | None = 10
    every_steps: PositiveInt | None = None
    keep: PositiveInt = 2


class Push(Section):
    repo: str
    public: bool = False
    exports: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        return {"repo": value} if isinstance(value, str) else value

    @field_validator("repo")
    @classmethod
    def _is_repo_name(cls, repo: str) -> str:
        validate_repo_id(repo)
        return repo
