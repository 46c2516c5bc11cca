"""A recipe's raw values, in layers: the recipe that it extends, its own file, then the overrides.

Raw values may have any shape. What is wrong with them is reported later, by the schema.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.recipes.sections import Budget, Push, Source
from minbert_hf.recipes.shorthand import LOCATION_KEYS, ROLES, tasks_by_name
from minbert_hf.recipes.yaml_text import MAX_BYTES, parse_yaml

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
SAMPLE_FOLDER = Path(__file__).with_name("sample")
BUDGET_KEYS = set(Budget.model_fields)

Values = dict[str, Any]
KeyPath = tuple[str, ...]  # the keys that lead to a section, such as ("tasks", "sentiment", "train")


def read_recipe(name: str | Path, folder: Path = Path(), extended_by: tuple[Path, ...] = ()) -> Values:
    """The values of a recipe, with those that it inherits.

    Args:
        name: A built-in recipe, or a file.
        folder: What the file's name is relative to.
        extended_by: The files that have led here, to find a cycle.
    """
    path = BUILT_IN.get(str(name), folder / Path(name).expanduser()).resolve()
    if not path.is_file():
        raise MinBertError(f"{str(name)!r} is neither a file nor a built-in recipe. {suggest(name, BUILT_IN)}")
    if path in extended_by:
        raise MinBertError(f"Recipe {name} extends itself.")
    with path.open("rb") as file:
        values = parse_yaml(file.read(MAX_BYTES + 1), f"Recipe {name}")
    if not isinstance(values, dict):
        raise MinBertError(f"Recipe {name} must hold `key: value` lines.")
    parent = values.pop("extends", None)
    inherited = read_recipe(str(parent), path.parent, (*extended_by, path)) if parent else {}
    _make_paths_absolute(values, path.parent)
    return apply_layer(inherited, values)


def read_overrides(overrides: Sequence[str] | Mapping[str, Any]) -> Values:
    """The layer for `overrides` such as `["optimizer.lr=3e-5"]` or `{"optimizer.lr": 3e-5}`."""
    entries = overrides.items() if isinstance(overrides, Mapping) else map(_split_override, overrides)
    layer: Values = {}
    for key, value in entries:
        *parents, leaf = key.split(".")
        section = layer
        for depth, parent in enumerate(parents, start=1):
            section[parent] = _as_section(section.get(parent), tuple(parents[:depth]))
            section = section[parent]
        section[leaf] = value
    _make_paths_absolute(layer, Path.cwd())
    return layer


def apply_layer(inherited: Values, layer: Values) -> Values:
    """The `inherited` values, changed by those of `layer`."""
    if layer.get("epochs"):  # it is meant for all sources, also those that the parent gave a budget of their own
        inherited = _without_budgets(inherited)
    losses = [_entries(objective).get("loss") for objective in _entries(layer.get("objectives")).values()]
    if "simcse" in losses and _is_zero(inherited.get("dropout")):  # its two views of a text would be the same
        inherited = inherited | {"dropout": None}
    if "train" in layer and isinstance(layer.get("tasks"), dict):
        # `null` removes an inherited task. A new name with nothing after it has all defaults.
        earlier = _as_section(inherited.get("tasks"), ("tasks",))
        bare = [name for name, task in layer["tasks"].items() if task is None and name not in earlier]
        layer = layer | {"tasks": layer["tasks"] | {name: {} for name in bare}}
    return _merged(inherited, layer, path=())


def _merged(inherited: Values, layer: Values, path: KeyPath) -> Values:
    """What a key means depends on its `path`, since a task or a class may have any name."""
    if _is_source(path) and layer.keys() & LOCATION_KEYS:
        return layer  # other rows: the old source's columns, scale, budget and credit do not describe them
    has_budget = _is_source(path) or (len(path) == 2 and path[0] == "objectives")
    if has_budget and layer.keys() & BUDGET_KEYS:
        inherited = {key: value for key, value in inherited.items() if key not in BUDGET_KEYS}
    merged = dict(inherited)
    for key, value in layer.items():
        if isinstance(value, dict):
            inner_path = (*path, key)
            value = _merged(_as_section(inherited.get(key), inner_path), value, inner_path)
        merged[key] = value
    return merged


def _without_budgets(values: Values) -> Values:
    values = deepcopy(values)
    sources = [holder.get(key) for holder, key in _source_entries(values)]
    objectives = _entries(values.get("objectives")).values()
    for section in (*sources, *objectives):
        for key in BUDGET_KEYS:
            _entries(section).pop(key, None)
    return values


def _make_paths_absolute(values: Values, folder: Path) -> None:
    """A path is relative to the `folder` of the file that names it."""

    def make_absolute(section: Any, key: str, may_be_repo: bool = False) -> None:
        value = _entries(section).get(key)
        if isinstance(value, str | Path) and value != "-":
            path = folder / Path(value).expanduser()
            if path.is_dir() or not may_be_repo:
                section[key] = str(path)

    make_absolute(values, "data_dir")
    make_absolute(values, "backbone", may_be_repo=True)
    make_absolute(values.get("distillation"), "teacher", may_be_repo=True)
    for holder, key in _source_entries(values):
        make_absolute(holder, key)
        make_absolute(holder.get(key), "file")


def _source_entries(values: Values) -> Iterator[tuple[Values, str]]:
    """For each source, the dictionary that holds it and its key there."""
    for key in ROLES:
        yield values, key
    for task in _entries(values.get("tasks")).values():
        for key in ROLES:
            yield _entries(task), key
        extra = _entries(_entries(task).get("extra"))
        for name in extra:
            yield extra, name


def _is_source(path: KeyPath) -> bool:
    match path:
        case ("train" | "dev" | "test",) | ("tasks", _, "train" | "dev" | "test") | ("tasks", _, "extra", _):
            return True
    return False


def _as_section(value: Any, path: KeyPath) -> Values:
    """A copy of a section as a dictionary, also where it was written in shorthand."""
    if value is not None and _is_source(path):
        value = Source.expand_shorthand(value)
    elif path == ("tasks",):
        value = tasks_by_name(value)
    elif path == ("push",):
        value = Push.expand_shorthand(value)
    return dict(_entries(value))


def _entries(section: Any) -> Values:
    return section if isinstance(section, dict) else {}


def _is_zero(raw: Any) -> bool:
    try:
        return float(raw) == 0
    except TypeError, ValueError:
        return False


def _split_override(override: str) -> tuple[str, Any]:
    key, equals, value = override.partition("=")
    if not equals:
        raise MinBertError(f"{override!r} is not an override. Write key=value, such as optimizer.lr=3e-5.")
    return key.strip(), parse_yaml(value, f"Override {override!r}")
