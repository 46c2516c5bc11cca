"""Gradient surgery (Yu et al. 2020)."""

import numpy as np
import torch
from torch import Tensor


def without_conflicts(gradients: Tensor, random: np.random.Generator) -> Tensor:
    """(tasks, parameters) -> the sum of the tasks' gradients, each projected off those that it points against.

    A projected gradient is a combination of the original ones, so the surgery needs only their dot products.
    """
    # Summed block by block: one float32 sum of a hundred million terms would lose digits.
    dots = torch.stack([block @ block.T for block in gradients.split(2**20, dim=1)]).cpu().double().sum(0)
    mixes = torch.eye(len(gradients), dtype=torch.float64)
    for task, mix in enumerate(mixes):
        for other in random.permutation(len(gradients)):
            agreement = mix @ dots[other]
            if other != task and agreement < 0:
                mix[other] -= agreement / dots[other, other]
    return mixes.sum(0).to(gradients) @ gradients
