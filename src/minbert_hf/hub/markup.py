"""Put a user's words into Markdown or Python so that they stay words."""

import json
import re
from typing import Any

MARKUP = re.compile(r"[\\`*_\[\]<>|&!#~${}@]|:(?=//)|(?<=www)\.")


def text(value: object) -> str:
    return MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))


def code(value: Any) -> str:
    """A Python literal, on one line, for nested lists and dictionaries of strings."""
    literal = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() and c != "`" else f"\\U{ord(c):08x}" for c in literal)


def fenced(content: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    return f"{fence}{language}\n{content.rstrip()}\n{fence}"
