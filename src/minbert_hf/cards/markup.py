"""Put a user's words into Markdown or Python so that they stay words."""

import json
import re
from typing import Any

MARKUP = re.compile(r"[\\`*_\[\]<>|&!#~${}@]|:(?=//)|(?<=www)\.")


def text(value: object) -> str:
    """A `value` as one line of Markdown with no markup or link in it."""
    return MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))


def code(value: Any) -> str:
    """A `value` of strings, lists and dictionaries as a Python literal on one line."""
    literal = json.dumps(value, ensure_ascii=False)
    return "".join(map(_safe_in_code, literal))


def fenced(content: str, language: str) -> str:
    """A block of code in some `language`, whose fence is longer than any run of backticks in the `content`."""
    longest_run = max(map(len, re.findall("`+", content)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}{language}\n{content.rstrip()}\n{fence}"


def _safe_in_code(character: str) -> str:
    if character.isprintable() and character != "`":
        return character
    return f"\\U{ord(character):08x}"
