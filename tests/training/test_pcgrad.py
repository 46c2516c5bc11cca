"""Gradient surgery against its formula."""

import numpy as np
import pytest
import torch
from support.steps import gradient_of_step, task_gradients

from minbert_hf.training.pcgrad import without_conflicts


def surgery(gradients, random):
    total = 0
    for task, gradient in enumerate(gradients):
        for other in random.permutation(len(gradients)):
            if other != task and gradient @ gradients[other] < 0:
                gradient = gradient - (gradient @ gradients[other]) / gradients[other].norm() ** 2 * gradients[other]
        total = total + gradient
    return total


@pytest.mark.parametrize("seed", range(5))
def test_pcgrad_equals_projection_one_by_one(seed):
    gradients = torch.randn(4, 5, generator=torch.Generator().manual_seed(seed))
    torch.testing.assert_close(*(f(gradients, np.random.default_rng(seed)) for f in (without_conflicts, surgery)))


def test_a_pcgrad_step_projects_the_encoders_gradients_only(setup):
    stepper = setup("sampling=mixed", "batch_size=12", "loss_weights=summed", "optimizer.pcgrad=true")
    tasks, found = task_gradients(stepper, lambda *_: 1), gradient_of_step(stepper)

    def flat(gradients):
        return torch.cat([gradients[name].flatten() for name in found if name.startswith("bert.")])

    expected = surgery(list(map(flat, tasks)), np.random.default_rng([0, 0]))
    assert not torch.allclose(expected, sum(map(flat, tasks)), atol=1e-4)
    torch.testing.assert_close(flat(found), expected, atol=1e-5, rtol=1e-4)
    for name in (name for name in found if name.startswith("heads.")):
        torch.testing.assert_close(found[name], sum(task[name] for task in tasks), atol=1e-5, rtol=1e-4)
