"""A recipe's raw values, in layers: the file it extends, its own file, then the overrides."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.recipes.yaml_text import MAX_BYTES, parse_yaml

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
SAMPLE_FOLDER = Path(__file__).with_name("sample")
BUDGET_KEYS = {"epochs", "rows"}
LOCATION_KEYS = {"file", "hub", "course_file", "dataset"}

Values = dict[str, Any]
KeyPath = tuple[str, ...]


def read_recipe(name: str | Path, folder: Path = Path(), extended_by: tuple[Path, ...] = ()) -> Values:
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
    return apply_layer(inherited, _anchored(values, path.parent))


def read_overrides(overrides: Sequence[str] | Mapping[str, Any]) -> Values:
    layer: Values = {}
    for key, value in overrides.items() if isinstance(overrides, Mapping) else map(_split_override, overrides):
        *parents, leaf = key.split(".")
        section = layer
        for depth, parent in enumerate(parents, start=1):
            section[parent] = _expanded(tuple(parents[:depth]), section.get(parent))
            section = section[parent]
        section[leaf] = value
    return _anchored(layer, Path.cwd())


def apply_layer(inherited: Values, layer: Values) -> Values:
    if layer.get("epochs"):  # it is meant for all sources, also those that the parent gave a budget of their own
        inherited = deepcopy(inherited)
        sources = (holder.get(key) for holder, key in _source_places(inherited))
        for budget in map(_entries, [*sources, *_entries(inherited.get("objectives")).values()]):
            for key in BUDGET_KEYS:
                budget.pop(key, None)
    losses = [_entries(objective).get("loss") for objective in _entries(layer.get("objectives")).values()]
    if "simcse" in losses and _is_zero(inherited.get("dropout")):  # its two views of a text would be the same
        inherited = inherited | {"dropout": None}
    return _merged(inherited, layer)


def _merged(inherited: Values, layer: Values, path: KeyPath = ()) -> Values:
    """`path` leads to this section. It decides what a key means, since a task or a class may have any name."""
    if _is_source(path) and layer.keys() & LOCATION_KEYS:
        return layer  # other rows: the old source's columns, scale, budget and credit do not describe them
    has_budget = _is_source(path) or (len(path) == 2 and path[0] == "objectives")
    if has_budget and layer.keys() & BUDGET_KEYS:
        inherited = {key: value for key, value in inherited.items() if key not in BUDGET_KEYS}
    merged = dict(inherited)
    for key, value in layer.items():
        if isinstance(value, dict):
            value = _merged(_expanded((*path, key), inherited.get(key)), value, (*path, key))
        merged[key] = value
    return merged


def _is_source(path: KeyPath) -> bool:
    match path:
        case ("tasks", _, "train" | "dev" | "test") | ("tasks", _, "extra", _):
            return True
    return False


def _is_zero(raw: Any) -> bool:
    try:
        return float(raw) == 0
    except (TypeError, ValueError):
        return False


def _entries(section: Any) -> Values:
    """Raw values may have any shape; the schema reports a wrong one later."""
    return section if isinstance(section, dict) else {}


def _source_places(values: Values) -> Iterator[tuple[Values, str]]:
    """For each source, the dictionary that holds it and its key there."""
    for task in map(_entries, _entries(values.get("tasks")).values()):
        yield from ((task, key) for key in ("train", "dev", "test"))
        yield from ((task["extra"], name) for name in _entries(task.get("extra")))


def _expanded(path: KeyPath, value: Any) -> Values:
    """A section as a dictionary, also where it was written as a bare repo or file name."""
    if path == ("push",) and isinstance(value, str):
        return {"repo": value}
    if _is_source(path) and isinstance(value, str | Path):
        return {"file": value}
    if _is_source(path) and hasattr(value, "features"):
        return {"dataset": value}
    return dict(_entries(value))


def _split_override(override: str) -> tuple[str, Any]:
    key, equals, value = override.partition("=")
    if not equals:
        raise MinBertError(f"{override!r} is not an override. Write key=value, such as optimizer.lr=3e-5.")
    return key.strip(), parse_yaml(value, f"Override {override!r}")


def _anchored(values: Values, folder: Path) -> Values:
    """Make the layer's paths absolute. They are relative to the file that names them."""

    def anchor(section: Any, key: str, only_if_present: bool = False) -> None:
        value = _entries(section).get(key)
        if isinstance(value, str | Path) and value != "-":
            path = folder / Path(value).expanduser()
            if not only_if_present or path.is_dir():  # otherwise it names a Hub repo
                section[key] = str(path)

    anchor(values, "data_dir")
    anchor(values, "backbone", only_if_present=True)
    anchor(values.get("distillation"), "teacher", only_if_present=True)
    for holder, key in _source_places(values):
        anchor(holder, key)
        anchor(holder.get(key), "file")
    return values
