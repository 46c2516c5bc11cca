"""Lists in cells: as they are in JSON and Parquet, and as programs write them into a CSV file."""

import ast
import json
import re
import warnings
from typing import Any

QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
# NumPy prints no commas. Python would read `['a' 'b']` as the one text "ab".
NUMPY_ITEM = re.compile(rf"{QUOTED}|-?\d++\.?+\d*+")
NUMPY_ARRAY = re.compile(rf"\[\s*+(?:(?:{NUMPY_ITEM.pattern})\s*+)++\]")


def as_list(cell: Any) -> list[Any] | None:
    """The items of a `cell` that is a list, or the text of one in JSON, Python or NumPy. Otherwise None."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else None
    text = cell.strip()
    if not (text.startswith("[") and text.endswith("]")):
        return None
    if NUMPY_ARRAY.fullmatch(text):
        text = f"[{','.join(NUMPY_ITEM.findall(text))}]"
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):  # of a backslash that escapes nothing
                value = parse(text)
        except ValueError, TypeError, SyntaxError, RecursionError, MemoryError:
            continue
        return value if isinstance(value, list) else None
    return None
