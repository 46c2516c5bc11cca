"""The rules of docs/architecture.md, checked on the source."""

import ast
import re
import sys
from pathlib import Path

from support.workers import fresh_python

SOURCE = Path(__file__).parents[1] / "src/minbert_hf"

# From the bottom. Each may import only those before it.
LAYERS = (
    *("model", "storage", "recipes", "tables", "data", "evaluation", "serving", "cards", "exporting", "hub"),
    *("training", "console", "cli"),
)

FILES = [path for path in sorted(SOURCE.rglob("*.py")) if path != SOURCE / "__init__.py"]


def layer_of(path):
    return path.relative_to(SOURCE).parts[0].removesuffix(".py")


def nodes(path, *kinds):
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kinds)]


def imports(path):
    """Also those within functions."""
    names = [alias.name for node in nodes(path, ast.Import) for alias in node.names]
    absolute = [node for node in nodes(path, ast.ImportFrom) if not node.level]
    return names + [f"{node.module}.{alias.name}" for node in absolute for alias in node.names]


def test_imports_point_one_way():
    upward = [
        (path.name, name)
        for path in FILES
        for name in imports(path)
        if name.startswith("minbert_hf.") and LAYERS.index(name.split(".")[1]) > LAYERS.index(layer_of(path))
    ]
    assert upward == []


def test_the_manual_lists_the_layers_in_that_order():
    table = (SOURCE.parents[1] / "docs/architecture.md").read_text().partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)(?:/|\.py)`", table, re.MULTILINE) == list(reversed(LAYERS))


def test_the_code_that_a_saved_model_carries_needs_only_what_transformers_installs():
    libraries = {name.partition(".")[0] for path in (SOURCE / "model").rglob("*.py") for name in imports(path)}
    assert libraries - sys.stdlib_module_names == {"numpy", "safetensors", "tokenizers", "torch", "transformers"}


def test_tables_know_nothing_of_tasks_or_models():
    used = {name for path in (SOURCE / "tables").glob("*.py") for name in imports(path)}
    assert {name.split(".")[2] for name in used if name.startswith("minbert_hf.model.")} == {"errors", "texts"}


def test_only_a_task_itself_reads_its_labels_or_range_for_its_kind():
    readers = [
        (path.name, node.lineno)
        for path in FILES
        for node in nodes(path, ast.Attribute)
        if node.attr in ("labels", "range", "kind") and ast.unparse(node.value).endswith("task")
    ]
    templates = [path.name for path in SOURCE.rglob("*.md") if re.search(r"task\.(labels|range)", path.read_text())]
    assert readers + templates == []


def test_only_the_command_line_names_its_flags():
    library = [path for path in FILES if layer_of(path) not in ("cli", "console")]
    texts = [(path.name, node.value) for path in library for node in nodes(path, ast.Constant)]
    assert [(name, text) for name, text in texts if isinstance(text, str) and re.search(r"(?<!\S)--[a-z]", text)] == []


def test_no_conditional_expression_holds_another():
    nested = [
        (path.name, node.lineno)
        for path in FILES
        for node in nodes(path, ast.IfExp)
        if sum(isinstance(inner, ast.IfExp) for inner in ast.walk(node)) > 1
    ]
    assert nested == []


def undocumented(path):
    """A method of a subclass may rely on the docstring of the one that it overrides."""
    module = ast.parse(path.read_text())
    definitions = [node for node in module.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    public = [node for node in definitions if not node.name.startswith("_")]
    for owner in [node for node in public if isinstance(node, ast.ClassDef) and not node.bases]:
        public += [node for node in owner.body if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")]
    return [getattr(node, "name", "the module") for node in (module, *public) if not ast.get_docstring(node)]


def test_public_names_have_a_docstring():
    assert [(path.name, name) for path in FILES for name in undocumented(path)] == []


def test_serving_does_not_import_the_training_libraries():
    code = "import sys, minbert_hf.cli; print([name for name in ('evaluate', 'matplotlib') if name in sys.modules])"
    block = "import sys; sys.modules['datasets'] = None\n"
    assert fresh_python("-c", block + code).stdout.strip() == "[]"
