"""One optimiser step: the plan's batches -> requests -> the encoder -> losses -> one gradient -> new weights.

Gradients are summed over processes here, and not by DDP, which can neither follow heads that change from step to step
nor give each task's own gradient.

The host never waits for the step that it is queueing. It sends all indices and targets in one copy, and reads the
losses one step late. So it plans each step while a GPU still computes the one before.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from minbert_hf.model.devices import LaterRead, send
from minbert_hf.model.errors import MinBertError
from minbert_hf.training.cached_encoder import CachedEncoder
from minbert_hf.training.encoding import Pass, PassEncoder
from minbert_hf.training.memory import tokens_at_once
from minbert_hf.training.objectives.base import Request
from minbert_hf.training.optimizer import build_optimizer, follow_schedule
from minbert_hf.training.pcgrad import GradientSurgery
from minbert_hf.training.plan import Batch
from minbert_hf.training.precision import autocast, run_dtype
from minbert_hf.training.preparation.prepare import Prepared
from minbert_hf.training.preparation.streams import Loss, LossStream
from minbert_hf.training.processes import Processes
from minbert_hf.training.shards import Shard, assign_to_ranks
from minbert_hf.training.state import State

LossBatch = Batch[LossStream]
Losses = list[tuple[Loss, int]]  # those of one pass, each with its number of rows


@dataclass(frozen=True)
class Term:
    """One loss on one batch."""

    loss: Loss
    rows: int  # of the batch, that have this loss
    value: Tensor  # its mean over them


@dataclass
class _Step:
    """What the passes of one step share."""

    state: State
    random: np.random.Generator  # gives the same numbers in every process
    rows: Counter[str]  # by the name of a loss, its rows in the whole step
    terms: list[Term] = field(default_factory=list)  # of the batches so far
    tokens: int = 0


@dataclass(frozen=True)
class _Unchecked:
    """A step whose losses have not been read."""

    number: int  # counted from 1
    step: _Step
    values: LaterRead  # of its terms, and then the norm of its gradient


class Stepper:
    """Makes the steps of a `prepared` run, in each of the `processes`."""

    def __init__(self, prepared: Prepared, processes: Processes) -> None:
        recipe = prepared.recipe
        self.recipe = recipe
        self.processes = processes
        self.model = prepared.model
        self.plan = prepared.plan
        self.network = prepared.network().to(processes.device)
        self.parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self.cached_encoder = None
        if prepared.vector_cache is not None:
            self.cached_encoder = CachedEncoder(self.model, prepared.vector_cache)
        limit = tokens_at_once(recipe, self.model.config, self.model.num_parameters(), processes.device)
        self.encoder = PassEncoder(self.model.bert, self.cached_encoder, limit)
        is_frozen = self.cached_encoder is not None
        self.optimizer = build_optimizer(self.network, self.model, recipe, len(self.plan), is_frozen)
        self.dtype = run_dtype(recipe.precision, processes)
        self.scaler = torch.amp.GradScaler(processes.device.type, enabled=self.dtype == torch.float16)
        rows = rows_by_loss(Batch(stream, np.arange(len(stream.lengths))) for stream in self.plan.streams)
        self.task_rows = Counter({name: rows[name] for name in recipe.tasks})  # how many training rows each has
        self._unchecked: _Unchecked | None = None

        if recipe.activation_checkpointing:
            self._enable_activation_checkpointing()
        if recipe.compile:
            self.model.bert.encoder.compile_blocks()

    def __call__(self, state: State) -> None:
        """Make the step that `state` has reached, and advance `state`. Call `settle` before anything is saved."""
        passes = self.plan.step(state.step)
        step = self._begin(state, passes)
        if self.recipe.optimizer.pcgrad and len(step.rows) > 1 and self.cached_encoder is None:
            self._backward_with_surgery(passes, step)
        else:
            for losses, planned in self._on_device(passes, step):
                self._backward(list(self._forward(losses, planned, step).values()))
            self.processes.sum_in_place(self._gradients())
        self._update(step)

    def settle(self) -> None:
        """Wait for the last step, raise if it was broken, and add its losses to the state."""
        unchecked, self._unchecked = self._unchecked, None
        if unchecked is None:
            return
        terms = unchecked.step.terms
        *values, norm = unchecked.values.tensor().tolist()
        if broken := [term for term, value in zip(terms, values, strict=True) if not math.isfinite(value)]:
            raise _not_finite("loss", broken, unchecked.number)
        if not math.isfinite(norm) and not self.scaler.is_enabled():  # the scaler expects it, and skips the step
            raise _not_finite("gradient", terms, unchecked.number)
        for term, value in zip(terms, values, strict=True):
            unchecked.step.state.recent.add(term.loss.name, value, term.rows)

    def _begin(self, state: State, passes: list[list[LossBatch]]) -> _Step:
        # The seeds follow from the step's number, so a checkpoint needs no random state. Dropout's differs by process.
        seed = [self.recipe.seed, state.step]
        own_seed = np.random.SeedSequence([*seed, 1 + self.processes.rank])
        _seed(self.parameters[0].device, int(own_seed.generate_state(1)[0]))
        # Scoring puts only the model into evaluation mode, and not the network around it.
        if not self.network.training or not self.model.training:
            self.network.train()
        follow_schedule(self.optimizer, state.step, self.recipe.optimizer)
        return _Step(state, np.random.default_rng(seed), rows_by_loss(chain.from_iterable(passes)))

    def _on_device(self, passes: list[list[LossBatch]], step: _Step) -> list[tuple[Losses, Pass]]:
        with autocast(self.processes.device, self.dtype):
            losses, planned = zip(*(self._plan(batches, step) for batches in passes), strict=True)
        return [(own, one) for own, one in zip(losses, send(planned, self.processes.device), strict=True) if own]

    def _plan(self, batches: list[LossBatch], step: _Step) -> tuple[Losses, Pass]:
        loads = np.zeros(self.processes.count)
        losses = []
        groups = []
        for batch in batches:
            own = [(loss, loss.objective.rows_with_loss(batch.rows)) for loss in batch.stream.losses]
            own = [(loss, rows) for loss, rows in own if rows]
            if not own:  # only later windows of texts whose tasks all cut
                continue
            losses += own
            groups.append(self._requests(batch, [loss for loss, _ in own], loads, step.random))
            step.tokens += int(batch.stream.lengths[batch.rows].sum())
        return losses, self.encoder.plan(groups)

    def _forward(self, losses: Losses, planned: Pass, step: _Step) -> dict[str, Tensor]:
        """One pass through the encoder. Returns what each loss adds to the step's total, by its name."""
        with autocast(self.processes.device, self.dtype):
            outputs = zip(losses, self.encoder.run(planned), planned.requests, strict=True)
            values = [loss.objective.loss(self.model, vectors, request) for (loss, _), vectors, request in outputs]

        weighted: dict[str, Tensor] = {}
        for (loss, rows), value in zip(losses, values, strict=True):
            weight = self._weight(Term(loss, rows, value), step)
            weighted[loss.name] = weighted.get(loss.name, 0) + weight * value
            step.terms.append(Term(loss, rows, value.detach()))
        return weighted

    def _backward(self, losses: list[Tensor], keep_graph: bool = False) -> None:
        """Add the gradient of the sum of `losses` to that of the parameters."""
        self.scaler.scale(torch.stack(losses).sum()).backward(retain_graph=keep_graph)

    def _requests(
        self, batch: LossBatch, losses: list[Loss], loads: np.ndarray, random: np.random.Generator
    ) -> list[Request]:
        """What each of the `losses` wants encoded of this process's part of a `batch`."""
        ranks = assign_to_ranks(batch.stream.lengths[batch.rows], loads)
        shard = Shard(batch.rows, torch.as_tensor(np.flatnonzero(ranks == self.processes.rank)), self.processes)
        # All get the same random numbers, so that those which swap pairs show a pair in the same order.
        generators = [*(deepcopy(random) for _ in losses[1:]), random]
        return [loss.objective.request(self.model, shard, own) for loss, own in zip(losses, generators, strict=True)]

    def _weight(self, term: Term, step: _Step) -> float:
        """The factor of a `term` in the step's total, by the recipe's `loss_weights`.

        Under `balanced`, this also adds the term to its task's running mean in the state.
        """
        name = term.loss.name
        rule = self.recipe.loss_weights
        averaged_over = step.rows.total() if rule == "rows" else step.rows[name]
        weight = term.loss.weight * term.rows / averaged_over
        if rule == "balanced" and name in self.recipe.tasks:
            step.state.overall.add(name, term.value.item(), term.rows)
            mean_loss_so_far = step.state.overall.means()[name] or 1
            weight *= math.sqrt(self.task_rows.total() / self.task_rows[name]) / mean_loss_so_far
        return weight

    def _backward_with_surgery(self, passes: list[list[LossBatch]], step: _Step) -> None:
        """PCGrad needs each loss's own gradient of the encoder, so only losses on one batch share a forward pass."""
        surgery = GradientSurgery(self.model.bert, len(step.rows))
        index_of = {name: index for index, name in enumerate(step.rows)}
        kinds = dict.fromkeys(batch.stream.loss_names for batch in chain.from_iterable(passes))
        apart = [[one for one in batches if one.stream.loss_names == names] for names in kinds for batches in passes]
        for losses, planned in self._on_device(list(filter(None, apart)), step):
            weighted = self._forward(losses, planned, step)
            for name, loss in weighted.items():
                self._backward([loss], keep_graph=len(weighted) > 1)
                surgery.take_gradient(index_of[name])
        self.processes.sum_in_place(self._gradients())  # those of the heads
        surgery.put_combined_gradient(self.processes, step.random)

    def _update(self, step: _Step) -> None:
        """Count what was done, clip the gradient, change the weights, and check the step before."""
        step.state.step += 1
        step.state.tokens += step.tokens
        if not step.terms:
            return
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.get_total_norm(self._gradients())
        values = LaterRead(torch.stack([*(term.value for term in step.terms), norm]))

        clip_norm = self.recipe.optimizer.clip_norm
        if clip_norm and (not norm.is_cpu or norm > clip_norm):  # a GPU multiplies by 1 sooner than it can be asked
            nn.utils.clip_grads_with_norm_(self.parameters, clip_norm, norm)

        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

        self.settle()
        self._unchecked = _Unchecked(step.state.step, step, values)

    def _gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]

    def _enable_activation_checkpointing(self) -> None:
        if hasattr(self.model, "activation_checkpointing_enable"):  # its name in later versions of transformers
            self.model.activation_checkpointing_enable()
        else:
            self.model.gradient_checkpointing_enable()
        self.model.disable_input_require_grads()  # it would send gradients down through frozen layers


def rows_by_loss(batches: Iterable[LossBatch]) -> Counter[str]:
    """By the name of each loss that these `batches` have, over how many of their rows it is taken."""
    rows = Counter[str]()
    for batch in batches:
        for loss in batch.stream.losses:
            rows[loss.name] += loss.objective.rows_with_loss(batch.rows)
    return +rows


def _seed(device: torch.device, seed: int) -> None:
    if device.type == "cuda":  # `manual_seed` would go through every kind of device, which shows in a short step
        torch.cuda.default_generators[device.index].manual_seed(seed)
    else:
        torch.manual_seed(seed)


def _not_finite(what: str, terms: Sequence[Term], number: int) -> MinBertError:
    names = dict.fromkeys(term.loss.name for term in terms)
    return MinBertError(
        f"The {what} of {', '.join(names)} is not finite at step {number}. Nothing of this step was saved. "
        "Try a lower `optimizer.lr`, or precision=fp32."
    )
