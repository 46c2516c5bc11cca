"""The whole recipe."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError, ValidationInfo, model_validator

from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.recipes.loading import apply_layer, read_overrides, read_recipe
from minbert_hf.recipes.migrations import upgrade_recipe
from minbert_hf.recipes.sections import (
    Checkpoint,
    Columns,
    Distillation,
    Evaluation,
    ModelName,
    Names,
    ObjectiveRecipe,
    Optimizer,
    Push,
    Section,
    Source,
    TaskRecipe,
    WithoutNulls,
)
from minbert_hf.recipes.shorthand import with_sources_in_tasks

Sampling = Literal["annealed", "proportional", "round_robin", "mixed"]

AUTO_BACKBONE = "auto"
PLAIN_BATCH_SIZE = 32
PLAIN_DEV_FRACTION = 0.1


class Recipe(Section):
    """What to train, on which data, and how. docs/recipes.md explains each field."""

    backbone: ModelName = "google-bert/bert-base-uncased"
    defaults: Literal["auto", "plain"] = "auto"
    tasks: Annotated[dict[str, TaskRecipe], WithoutNulls, Field(min_length=1)]
    objectives: Annotated[dict[str, ObjectiveRecipe], WithoutNulls] = {}
    distillation: Distillation | None = None
    data_dir: Path | None = None
    encoding: str = "utf-8"

    layers: PositiveInt | None = None
    freeze: Literal["auto", "nothing", "embeddings", "encoder"] | PositiveInt = "auto"
    gradual_freeze: Annotated[float, Field(ge=0, lt=1)] = 0.0
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    max_length: Annotated[int, Field(ge=8)] | None = None
    embeddings: Literal["backbone", "mean"] = "backbone"

    epochs: PositiveFloat | None = None
    tokens: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    gradient_accumulation: PositiveInt = 1
    sampling: Sampling = "proportional"
    loss_weights: Literal["rows", "summed", "balanced"] = "rows"
    optimizer: Optimizer = Optimizer()
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    tokens_at_once: PositiveInt | None = None
    activation_checkpointing: bool = False
    compile: bool = False
    seed: Annotated[NonNegativeInt, Field(lt=2**32)] = 0

    evaluation: Evaluation = Evaluation()
    checkpoint: Checkpoint = Checkpoint()
    trackers: Names = []
    push: Push | None = None
    license: str | None = None
    notes: str | None = None

    @staticmethod
    def expand_shorthand(value: Any) -> Any:
        """The fields of a recipe whose `value` may have a `train`, `dev` or `test` for all tasks."""
        return with_sources_in_tasks(upgrade_recipe(value)) if isinstance(value, dict) else value

    @classmethod
    def load(
        cls,
        recipe: str | Path,
        overrides: Sequence[str] | Mapping[str, Any] = (),
        data_dir: str | Path | None = None,
    ) -> Self:
        """Read a recipe and check it.

        Args:
            recipe: The name of a built-in one, or a YAML file.
            overrides: Changes to it, as `["optimizer.lr=3e-5"]` or `{"optimizer.lr": 3e-5}`.
            data_dir: A folder in the CS224N layout, to read in place of the Hub.
        """
        values = apply_layer(read_recipe(recipe), read_overrides(overrides))
        if data_dir is not None:
            values["data_dir"] = Path(data_dir).expanduser().absolute()
        return cls._checked(values, f"Recipe {recipe}")

    @classmethod
    def for_table(
        cls, file: str | Path, labels: Sequence[str], columns: Columns, sheet: str | None, overrides: Sequence[str]
    ) -> Self:
        """The recipe that learns the columns `labels` of a `file` and leaves all else to be chosen.

        `columns` and `sheet` say where its texts are, and `overrides` are as for `load`.
        """
        source = {"file": Path(file).expanduser().absolute(), "sheet": sheet}
        texts = columns.model_dump(exclude_none=True)
        tasks = {name: {"train": source | {"columns": texts | {"label": name}}} for name in labels}
        values = apply_layer({"backbone": AUTO_BACKBONE, "tasks": tasks}, read_overrides(overrides))
        return cls._checked(values, "Recipe")

    def validated(self) -> Self:
        """A checked copy: a program may have assigned to any field since the recipe was made."""
        return self._checked(self.model_dump(warnings=False), "Recipe")

    @classmethod
    def _checked(cls, values: dict[str, Any], name: str) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise MinBertError(f"{name}: {' '.join(_problems(error))}") from None

    @classmethod
    def from_record(cls, values: Mapping[str, Any]) -> Self:
        """The recipe whose `values` a run recorded. A dataset that was in memory stays a placeholder."""
        return cls.model_validate(values, context="record")

    @model_validator(mode="after")
    def _parts_agree(self, info: ValidationInfo) -> Self:
        readers = {f"objectives.{name}": objective.tasks for name, objective in self.objectives.items()}
        if self.distillation:
            readers["distillation"] = self.distillation.tasks
        for reader, tasks in readers.items():
            for task in tasks or ():
                if task not in self.tasks:
                    hint = f"{suggest(task, self.tasks)} To drop it, set {reader}=null."
                    raise ValueError(f"{reader} reads the unknown task {task!r}. {hint}")
        if shared := self.tasks.keys() & self.objectives.keys():
            raise ValueError(f"{shared.pop()!r} names both a task and an objective.")
        tables = {task.train.rows_key("train") for task in self.tasks.values()}
        mixes_tasks = self.sampling == "mixed" or self.gradient_accumulation > 1 or len(tables) < len(self.tasks)
        if self.optimizer.pcgrad and not mixes_tasks and info.context != "record":  # it cannot tell datasets apart
            raise ValueError("`optimizer.pcgrad` needs several tasks in one step. Set sampling=mixed.")
        if self.evaluation.folds and any(task.dev or task.dev_fraction for task in self.tasks.values()):
            raise ValueError("`evaluation.folds` takes the place of `dev` and `dev_fraction`. Set evaluation.folds=0.")
        return self

    @model_validator(mode="after")
    def _states_plain_defaults(self) -> Self:
        if self.defaults == "plain":
            self.batch_size = self.rows_per_batch
            fraction = {} if self.evaluation.folds else {"dev_fraction": PLAIN_DEV_FRACTION}
            self.tasks = _filled(self.tasks, dict.fromkeys(self.tasks, fraction))
        return self

    @property
    def rows_per_batch(self) -> int:
        """`batch_size`, or else the plain default."""
        return self.batch_size or PLAIN_BATCH_SIZE

    def filled(self, choices: Mapping[str, Any]) -> Self:
        """A copy with the values of `choices`, which are nested as a recipe is, wherever this one states none."""
        recipe = self.model_copy(update={"backbone": None}) if self.backbone == AUTO_BACKBONE else self
        return _filled(recipe, {"backbone": self.backbone, **choices})

    def objective_poolings(self, pooling: str) -> dict[str, Any]:
        """The choices by which every objective has this `pooling`."""
        return {"objectives": {name: {"pooling": pooling} for name in self.objectives}}

    def sources(self) -> list[Source]:
        """Those of all tasks."""
        return [source for task in self.tasks.values() for source in task.sources().values()]

    def taught_tasks(self) -> list[str]:
        """The names of the tasks that have a teacher."""
        if self.distillation is None:
            return []
        return self.distillation.tasks or list(self.tasks)

    def to_yaml(self) -> str:
        """Every value that is set, defaults included. `clip_norm` and `every_minutes` mean something when null."""
        values = self.model_dump(mode="json", exclude_none=True)
        values["optimizer"]["clip_norm"] = self.optimizer.clip_norm
        values["checkpoint"]["every_minutes"] = self.checkpoint.every_minutes
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)


def _filled(section: Any, choices: Mapping[str, Any]) -> Any:
    """`section` is a part of a recipe, or a dictionary of parts."""
    values = dict(section)
    for key, choice in choices.items():
        if isinstance(choice, dict) and key in values:
            values[key] = _filled(values[key], choice)
        elif values.get(key, choice) is None:
            values[key] = choice
    return values if isinstance(section, dict) else section.model_copy(update=values)


def _problems(error: ValidationError) -> Iterator[str]:
    for problem in error.errors():
        # A union adds the type of each alternative to the path.
        keys = [str(part) for part in problem["loc"] if "[" not in str(part) and part != "constrained-int"]
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["type"] != "value_error" and isinstance(problem["input"], str | int | float):
            message += f", not {problem['input']!r}"
        if not message.endswith("?"):
            message += "."
        yield f"{'.'.join(keys)}: {message}" if keys else message
