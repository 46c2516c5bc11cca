"""YAML text -> plain values, within limits."""

from typing import Any

import yaml

from minbert_hf.model.errors import MinBertError

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000  # with every alias written out
MAX_DEPTH = 20


class TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to convert, since YAML would change the labels `no` and `007`."""

    yaml_implicit_resolvers = {
        start: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse a key that is given twice; YAML would keep the last."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be a name", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        """Refuse a document that is too large, before any of it is built."""
        _check_size(node)
        return super().construct_document(node)


def parse_yaml(text: str | bytes, name: str) -> Any:
    """The values in `text`. `name` says in a message where it came from."""
    if len(text) > MAX_BYTES:
        raise MinBertError(f"{name} is over the limit of {MAX_BYTES:,} bytes.")
    try:
        return yaml.load(text, TextLoader)
    except RecursionError:
        raise MinBertError(f"{name} is not valid YAML: it is nested too deeply.") from None
    except (yaml.YAMLError, ValueError) as error:  # a tag such as `!!int` raises ValueError
        mark = getattr(error, "problem_mark", None)
        problem = f"{error.problem} (line {mark.line + 1})" if mark else str(error)  # type: ignore[union-attr]
        raise MinBertError(f"{name} is not valid YAML: {problem}") from None


def _check_size(root: yaml.Node) -> None:
    """Aliases can make a few lines stand for millions of values, or for a value that holds itself."""
    pending = [(root, 1)]  # each with its depth
    count = 1
    while pending:
        node, depth = pending.pop()
        if isinstance(node, yaml.ScalarNode):
            continue
        children = [value for _, value in node.value] if isinstance(node, yaml.MappingNode) else node.value
        count += len(children)
        if depth > MAX_DEPTH:
            problem = f"an alias refers to itself, or values are nested over {MAX_DEPTH} deep"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        if count > MAX_VALUES:
            problem = f"with its aliases written out, it is over the limit of {MAX_VALUES:,} values"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        pending += [(child, depth + 1) for child in children]
