"""How many tokens a training pass may have, and what to say when the memory runs out all the same."""

import torch

from minbert_hf.model.configuration import MinBertConfig
from minbert_hf.recipes.recipe import Recipe

HOST_ACTIVATION_BYTES = 6 * 10**9  # fixed, so that a run gives the same weights on every CPU
GPU_ACTIVATION_SHARE = 0.5  # of the memory that the weights leave
BYTES_PER_WEIGHT = 20  # itself, its gradient and two moments in float32, and half-precision copies of the first two
ADVICE = (
    "Stop other programs that use it, or run the same command with tokens_at_once=1024 or "
    "activation_checkpointing=true. Both keep the gradient, and the run goes on from its last checkpoint."
)


def tokens_at_once(recipe: Recipe, config: MinBertConfig, weights: int, device: torch.device) -> int:
    """The recipe's limit, or else what the `device` holds beside a model of this `config` and so many `weights`."""
    if recipe.tokens_at_once:
        return recipe.tokens_at_once
    room: float = HOST_ACTIVATION_BYTES
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        room = GPU_ACTIVATION_SHARE * (total - BYTES_PER_WEIGHT * weights)
    layer_bytes = 4 * (8 * config.hidden_size + 2 * config.intermediate_size)  # that the backward pass needs of a token
    token_bytes = layer_bytes * config.num_hidden_layers
    if recipe.activation_checkpointing:  # one whole layer, and the input of each
        token_bytes = layer_bytes + 4 * config.hidden_size * config.num_hidden_layers
    return max(int(room / token_bytes), config.max_tokens)
