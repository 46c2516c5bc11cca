"""One optimiser step: the plan's batches -> requests -> the encoder -> losses -> one gradient -> new weights.

Gradients are summed over processes here, and not by DDP, which can neither follow heads that change from step to step
nor give each task's own gradient.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from minbert_hf.model.errors import MinBertError
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.training.cached_encoder import CachedEncoder
from minbert_hf.training.encoding import encode_together
from minbert_hf.training.objectives.base import Request
from minbert_hf.training.optimizer import build_optimizer, follow_schedule
from minbert_hf.training.pcgrad import GradientSurgery
from minbert_hf.training.plan import Batch
from minbert_hf.training.precision import autocast, choose_dtype
from minbert_hf.training.preparation.prepare import Prepared
from minbert_hf.training.preparation.streams import LossStream
from minbert_hf.training.processes import Processes
from minbert_hf.training.shards import Shard, assign_to_ranks
from minbert_hf.training.state import State

LossBatch = Batch[LossStream]


@dataclass
class _Step:
    """What the passes of one step share."""

    state: State
    random: np.random.Generator  # gives the same numbers in every process
    rows: Counter[str]  # by the name of a loss, its rows in the whole step
    losses: list[tuple[LossBatch, Tensor]] = field(default_factory=list)  # of the batches so far


class Stepper:
    """Makes the steps of a `prepared` run of a `recipe`, in each of the `processes`."""

    def __init__(self, prepared: Prepared, recipe: Recipe, processes: Processes) -> None:
        self.recipe = recipe
        self.processes = processes
        self.model = prepared.model
        self.plan = prepared.plan
        self.network = prepared.network().to(processes.device)
        self.parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self.cached_encoder = None
        if prepared.vector_cache is not None:
            self.cached_encoder = CachedEncoder(self.model, prepared.vector_cache)
        is_frozen = self.cached_encoder is not None
        self.optimizer = build_optimizer(self.network, self.model, recipe, len(self.plan), is_frozen)
        self.dtype = choose_dtype(recipe.precision, processes.device)
        self.scaler = torch.amp.GradScaler(processes.device.type, enabled=self.dtype == torch.float16)
        self.task_rows = Counter[str]()  # how many training rows each task has
        for stream in self.plan.streams:
            if stream.loss_name in recipe.tasks:
                self.task_rows[stream.loss_name] += len(stream.lengths)
        if recipe.activation_checkpointing:
            self._enable_activation_checkpointing()
        if recipe.compile:
            self.model.bert.encoder.compile_blocks()

    def __call__(self, state: State) -> None:
        """Make the step that `state` has reached, and advance `state`."""
        passes = self.plan.step(state.step)
        step = self._begin(state, passes)
        if self.recipe.optimizer.pcgrad and len(step.rows) > 1 and self.cached_encoder is None:
            self._backward_with_surgery(passes, step)
        else:
            for batches in passes:
                self._backward(batches, step)
            self.processes.sum_in_place(self._gradients())
        self._update(step)

    def _begin(self, state: State, passes: list[list[LossBatch]]) -> _Step:
        # The seeds follow from the step's number, so a checkpoint needs no random state. Dropout's differs by process.
        seed = [self.recipe.seed, state.step]
        own_seed = np.random.SeedSequence([*seed, 1 + self.processes.rank])
        torch.manual_seed(int(own_seed.generate_state(1)[0]))
        # Scoring puts only the model into evaluation mode, and not the network around it.
        if not self.network.training or not self.model.training:
            self.network.train()
        follow_schedule(self.optimizer, state.step, self.recipe.optimizer)
        rows = Counter[str]()
        for batches in passes:
            for batch in batches:
                rows[batch.stream.loss_name] += len(batch.rows)
        return _Step(state, np.random.default_rng(seed), rows)

    def _backward(self, batches: list[LossBatch], step: _Step) -> None:
        """One pass forward and backward, which adds to the parameters' gradients."""
        requests = self._requests(batches, step.random)
        with autocast(self.processes.device, self.dtype):
            outputs = self._encode(requests)
            losses = [request.loss(vectors) for request, vectors in zip(requests, outputs, strict=True)]
        weighted = []
        for batch, loss in zip(batches, losses, strict=True):
            weighted.append(self._weight(batch, loss, step) * loss)
            step.losses.append((batch, loss.detach()))
        self.scaler.scale(torch.stack(weighted).sum()).backward()

    def _requests(self, batches: list[LossBatch], random: np.random.Generator) -> list[Request]:
        """For each batch, what its objective wants encoded of this process's rows."""
        loads = np.zeros(self.processes.count)
        requests = []
        for batch in batches:
            ranks = assign_to_ranks(batch.stream.lengths[batch.rows], loads)
            shard = Shard(batch.rows, np.flatnonzero(ranks == self.processes.rank), self.processes)
            requests.append(batch.stream.objective.request(self.model, shard, random))
        return requests

    def _encode(self, requests: Sequence[Request]) -> list[Tensor]:
        if self.cached_encoder is None:
            return encode_together(self.model.bert, requests)
        results = []
        for request in requests:
            assert request.pooling is not None  # only heads are trained on a frozen encoder, and they all pool
            results.append(self.cached_encoder.vectors(request.texts, request.pooling).to(self.processes.device))
        return results

    def _weight(self, batch: LossBatch, loss: Tensor, step: _Step) -> float:
        """The factor of a batch's mean `loss` in the step's total, by the recipe's `loss_weights`.

        Under `balanced`, this also adds the loss to its task's running mean in the state.
        """
        name = batch.stream.loss_name
        rule = self.recipe.loss_weights
        averaged_over = step.rows.total() if rule == "rows" else step.rows[name]
        weight = batch.stream.weight * len(batch.rows) / averaged_over
        if rule == "balanced" and name in self.recipe.tasks:
            step.state.overall.add(name, loss.item(), len(batch.rows))
            mean_loss_so_far = step.state.overall.means()[name] or 1
            weight *= math.sqrt(self.task_rows.total() / self.task_rows[name]) / mean_loss_so_far
        return weight

    def _backward_with_surgery(self, passes: list[list[LossBatch]], step: _Step) -> None:
        """PCGrad needs each loss's own gradient of the encoder, so each gets its own passes."""
        surgery = GradientSurgery(self.model.bert, len(step.rows))
        for index, name in enumerate(step.rows):
            for batches in passes:
                if own := [batch for batch in batches if batch.stream.loss_name == name]:
                    self._backward(own, step)
            surgery.take_gradient(index)
        self.processes.sum_in_place(self._gradients())  # those of the heads
        surgery.put_combined_gradient(self.processes, step.random)

    def _update(self, step: _Step) -> None:
        """Check and clip the gradient, change the weights, and count what was done."""
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.get_total_norm(self._gradients())
        # All values are read from the device at once.
        *losses, norm_value = torch.stack([*(loss for _, loss in step.losses), norm]).tolist()
        batches = [batch for batch, _ in step.losses]
        if broken := [batch for batch, loss in zip(batches, losses, strict=True) if not math.isfinite(loss)]:
            raise _not_finite("loss", broken, step.state)
        if not math.isfinite(norm_value) and not self.scaler.is_enabled():  # the scaler expects it, and skips the step
            raise _not_finite("gradient", batches, step.state)
        clip_norm = self.recipe.optimizer.clip_norm
        if clip_norm and norm_value > clip_norm:
            nn.utils.clip_grads_with_norm_(self.parameters, clip_norm, norm)

        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

        step.state.step += 1
        for batch, loss in zip(batches, losses, strict=True):
            step.state.recent.add(batch.stream.loss_name, loss, len(batch.rows))
            step.state.tokens += int(batch.stream.lengths[batch.rows].sum())

    def _gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]

    def _enable_activation_checkpointing(self) -> None:
        if hasattr(self.model, "activation_checkpointing_enable"):  # its name in later versions of transformers
            self.model.activation_checkpointing_enable()
        else:
            self.model.gradient_checkpointing_enable()
        self.model.disable_input_require_grads()  # it would send gradients down through frozen layers


def _not_finite(what: str, batches: Sequence[LossBatch], state: State) -> MinBertError:
    names = dict.fromkeys(batch.stream.loss_name for batch in batches)
    return MinBertError(
        f"The {what} of {', '.join(names)} is not finite at step {state.step + 1}. Nothing of this step was saved. "
        "Try a lower `optimizer.lr`, or precision=fp32."
    )
