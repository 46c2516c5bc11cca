"""Read the recipe of a run of format 1 with the settings that it had."""

from typing import Any

# A run writes out every field that has a value. A recipe from a person's hand hardly has all of these.
ALWAYS_WRITTEN = {"encoding", "freeze", "gradient_accumulation", "loss_weights", "checkpoint", "trackers", "seed"}
# Format 1 had no such fields, and all its runs were trained like this.
FORMAT_1_SETTINGS = {"defaults": "plain", "embeddings": "mean"}


def upgrade_recipe(values: dict[str, Any]) -> dict[str, Any]:
    """The `values` of a recipe, with the settings of format 1 if a run of that format wrote it."""
    is_format_1 = values.keys() >= ALWAYS_WRITTEN and "defaults" not in values
    return FORMAT_1_SETTINGS | values if is_format_1 else values
