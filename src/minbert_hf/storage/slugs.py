"""Names for files and repos, from the names that users give their tasks."""

import re
from collections.abc import Iterable


def slugs(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """For each of the `names`, a distinct one that is safe in a path, a URL and a repo name, and is not `taken`."""
    result: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "task"
        slug = stem
        number = 1
        while slug in {*taken, *result.values()}:
            number += 1
            slug = f"{stem}-{number}"
        result[name] = slug
    return result
