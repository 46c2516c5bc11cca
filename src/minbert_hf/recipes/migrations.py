"""Read the recipe of a run of format 1 with the settings that it had."""

from typing import Any

# A run writes out every field that has a value. A recipe from a person's hand hardly has all of these.
ALWAYS_WRITTEN = {"encoding", "freeze", "gradient_accumulation", "loss_weights", "checkpoint", "trackers", "seed"}


def upgrade_recipe(values: dict[str, Any]) -> dict[str, Any]:
    """The `values` of a recipe. Format 1 had no `defaults`, and all its runs had the plain ones."""
    return {"defaults": "plain", **values} if values.keys() >= ALWAYS_WRITTEN else values
