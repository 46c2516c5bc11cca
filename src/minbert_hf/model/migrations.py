"""Read the `config.json` of any released format as today's."""

from typing import Any

from .errors import later_format

CONFIG_FORMAT = 2
# Saved models of format 1 carried these source files, which today's do not.
FORMER_CODE_FILES = ("graph.py",)
PACKED_GRAPH = "onnx with packed inputs"  # the runtime of an ONNX export of format 1


def stored_format(values: dict[str, Any]) -> Any:
    """Format 1 did not state its number."""
    return values.get("format", 1)


def upgrade_config(values: dict[str, Any]) -> dict[str, Any]:
    """The values of a stored config, changed so that today's code gives the answers that the model always gave."""
    number = stored_format(values)
    if number not in range(1, CONFIG_FORMAT + 1):
        raise later_format("This model", number, CONFIG_FORMAT)
    if number == 1:
        # It gave a pair's second text type 1 wherever the encoder had that type, whatever the tokenizer does.
        values = values | {"second_text_type": int(values.get("type_vocab_size", 2) > 1)}
        if values.get("onnx"):
            values["former_runtime"] = PACKED_GRAPH
    return values | {"format": CONFIG_FORMAT}
