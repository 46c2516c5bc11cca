"""Gradient surgery (Yu et al. 2020): where two losses pull the encoder in opposite ways, that part is removed."""

import numpy as np
import torch
from torch import Tensor, nn

from minbert_hf.training.processes import Processes


class GradientSurgery:
    """Holds the gradients of an `encoder` apart for each of some `losses`, within one step."""

    def __init__(self, encoder: nn.Module, losses: int) -> None:
        self.parameters = [parameter for parameter in encoder.parameters() if parameter.requires_grad]
        self.sizes = [parameter.numel() for parameter in self.parameters]
        self.gradients = self.parameters[0].new_zeros(losses, sum(self.sizes))
        self.reached: set[nn.Parameter] = set()  # by any loss

    def take_gradient(self, index: int) -> None:
        """Move the parameters' present gradients into the row for the loss at `index`."""
        for parameter, part in zip(self.parameters, self.gradients[index].split(self.sizes), strict=True):
            if parameter.grad is not None:
                part.add_(parameter.grad.flatten())
                parameter.grad = None
                self.reached.add(parameter)

    def put_combined_gradient(self, processes: Processes, random: np.random.Generator) -> None:
        """Give the parameters the sum of the projected gradients of all `processes`."""
        # Each loss's gradient is summed over the processes before it is projected: projection is not linear.
        processes.sum_in_place([self.gradients])
        combined = without_conflicts(self.gradients, random)
        for parameter, part in zip(self.parameters, combined.split(self.sizes), strict=True):
            if parameter in self.reached:
                parameter.grad = part.view_as(parameter)


def without_conflicts(gradients: Tensor, random: np.random.Generator) -> Tensor:
    """The sum of the (losses, parameters) `gradients`, each projected off those that it points against.

    A projected gradient is a combination of the original ones, so the surgery needs only their dot products. `random`
    orders the projections.
    """
    # Summed block by block: one float32 sum of a hundred million terms would lose digits.
    blocks = gradients.split(2**20, dim=1)
    dots = torch.stack([block @ block.T for block in blocks]).cpu().double().sum(0)
    combinations = torch.eye(len(gradients), dtype=torch.float64)  # each row: how much of each original gradient
    for own, combination in enumerate(combinations):
        for other in random.permutation(len(gradients)):
            agreement = combination @ dots[other]
            if other != own and agreement < 0:
                combination[other] -= agreement / dots[other, other]
    return combinations.sum(0).to(gradients) @ gradients
