"""One optimiser step: the plan's batches -> losses -> one gradient -> new weights."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from minbert_hf.data.plan import Batch, deal
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.packing import PackedInput
from minbert_hf.model.sequences import Sequences
from minbert_hf.recipes.recipe import Recipe
from minbert_hf.training.frozen import RememberingPredictor
from minbert_hf.training.objectives import Request
from minbert_hf.training.optimizer import build_optimizer, follow_schedule
from minbert_hf.training.pcgrad import without_conflicts
from minbert_hf.training.precision import autocast, choose_dtype
from minbert_hf.training.preparation import Prepared
from minbert_hf.training.processes import Processes, Share
from minbert_hf.training.state import State

Losses = list[tuple[Batch, Tensor]]


class Stepper:
    """Gradients are summed here and not by DDP, which cannot follow changing heads or give each task's own gradient."""

    def __init__(self, prepared: Prepared, recipe: Recipe, processes: Processes) -> None:
        self.recipe, self.processes = recipe, processes
        self.model, self.streams, self.plan = prepared.model, prepared.streams, prepared.plan
        self.network = prepared.network().to(processes.device)
        vectors = prepared.frozen_vectors
        self.frozen = None if vectors is None else RememberingPredictor(self.model, prepared.tokenizer, vectors)
        self.optimizer = build_optimizer(
            self.network, self.model.config, recipe, len(self.plan), self.frozen is not None
        )
        self.parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self.dtype = choose_dtype(recipe.precision, processes.device)
        self.scaler = torch.amp.GradScaler(processes.device.type, enabled=self.dtype == torch.float16)
        self.task_rows = Counter[str]()
        for stream in self.streams:
            self.task_rows[stream.group] += len(stream.supply.costs) if stream.group in recipe.tasks else 0
        if recipe.activation_checkpointing:
            model = self.model  # the method has a new name in later versions of transformers
            (getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable)()
            model.disable_input_require_grads()  # it would send gradients down through frozen layers
        if recipe.compile:
            self.model.bert.encoder.compile_blocks()

    def __call__(self, state: State) -> None:
        seed, passes = [self.recipe.seed, state.step], self.plan.step(state.step)
        # Seeded by the step, dropout and masks need no state in a checkpoint.
        torch.manual_seed(int(np.random.SeedSequence([*seed, 1 + self.processes.index]).generate_state(1)[0]))
        random = np.random.default_rng(seed)
        if not self.network.training or not self.model.training:
            self.network.train()
        follow_schedule(self.optimizer, state.step, self.recipe.optimizer)
        rows = Counter[str]()
        for batch in (batch for batches in passes for batch in batches):
            rows[self._group(batch)] += len(batch.rows)

        if self.recipe.optimizer.pcgrad and len(rows) > 1 and not self.frozen:
            losses = self._backward_with_surgery(passes, rows, state, random)
        else:
            losses = self._backward(passes, rows, state, random)
            self.processes.sum_in_place(gradients_of(self.parameters))
        self._update(losses, state)

    def _group(self, batch: Batch) -> str:
        return self.streams[batch.stream].group

    def _backward(
        self, passes: list[list[Batch]], rows: Counter[str], state: State, random: np.random.Generator
    ) -> Losses:
        losses: Losses = []
        for batches in filter(None, passes):
            loads, requests = np.zeros(self.processes.count), []
            for batch in batches:
                stream = self.streams[batch.stream]
                owned = np.flatnonzero(deal(stream.supply.costs[batch.rows], loads) == self.processes.index)
                requests.append(stream.objective.request(self.model, Share(batch.rows, owned, self.processes), random))
            with autocast(self.processes.device, self.dtype):
                new = [
                    (batch, request.loss(vectors))
                    for batch, request, vectors in zip(batches, requests, self._encode(requests), strict=True)
                ]
            total = torch.stack([self._weight(batch, loss, rows, state) * loss for batch, loss in new]).sum()
            self.scaler.scale(total).backward()
            losses += [(batch, loss.detach()) for batch, loss in new]
        return losses

    def _backward_with_surgery(
        self, passes: list[list[Batch]], rows: Counter[str], state: State, random: np.random.Generator
    ) -> Losses:
        shared = [parameter for parameter in self.model.bert.parameters() if parameter.requires_grad]
        sizes = [parameter.numel() for parameter in shared]
        gradients, losses, reached = shared[0].new_zeros(len(rows), sum(sizes)), [], set()
        for group, gradient in zip(rows, gradients, strict=True):
            own = [[batch for batch in batches if self._group(batch) == group] for batches in passes]
            losses += self._backward(own, rows, state, random)
            for parameter, part in zip(shared, gradient.split(sizes), strict=True):
                if parameter.grad is not None:
                    part.copy_(parameter.grad.flatten())
                    parameter.grad = None
                    reached.add(parameter)
        self.processes.sum_in_place(gradients_of(self.parameters))  # the heads'
        # Each task's gradient is summed over the processes before it is projected: projection is not linear.
        combined = without_conflicts(self.processes.sum(gradients), random)
        for parameter, part in zip(shared, combined.split(sizes), strict=True):
            parameter.grad = part.view_as(parameter) if parameter in reached else None
        return losses

    def _encode(self, requests: Sequence[Request]) -> list[Tensor]:
        """What each request asked for, from one pass through the encoder."""
        bert = self.model.bert
        if self.frozen:
            return [self.frozen.encode(texts, pooling or "cls").to(bert.device) for texts, pooling, _ in requests]
        first_only = [request.pooling in ("cls", "pooler") for request in requests]
        all_texts = Sequences.concatenate([request.texts for request in requests])
        sizes = [len(request.texts) for request in requests]
        batch = PackedInput.of(all_texts, bert.config, bert.device, np.repeat(first_only, sizes))
        hidden = bert.encode(batch).last
        outputs, text, row = [], 0, 0
        for (texts, pooling, _), only_first in zip(requests, first_only, strict=True):
            if pooling is None:
                outputs.append(hidden[row : row + len(texts.ids)])
            else:
                outputs.append(bert.pool(hidden, batch.packing, pooling)[text : text + len(texts)])
            text, row = text + len(texts), row + len(texts if only_first else texts.ids)
        return outputs

    def _weight(self, batch: Batch, loss: Tensor, rows: Counter[str], state: State) -> float:
        """`rows` counts the step's rows by task or objective."""
        group, rule = self._group(batch), self.recipe.loss_weights
        weight = self.streams[batch.stream].weight * len(batch.rows) / (rows.total() if rule == "rows" else rows[group])
        if rule == "balanced" and self.task_rows[group]:
            state.overall.add(group, loss.item(), len(batch.rows))
            weight *= math.sqrt(self.task_rows.total() / self.task_rows[group]) / (state.overall.means()[group] or 1)
        return weight

    def _update(self, losses: Losses, state: State) -> None:
        self.scaler.unscale_(self.optimizer)
        spec = self.recipe.optimizer
        norm = nn.utils.get_total_norm(gradients_of(self.parameters))
        *values, size = torch.stack([*(loss for _, loss in losses), norm]).tolist()
        groups = [self._group(batch) for batch, _ in losses]
        if broken := [group for group, value in zip(groups, values, strict=True) if not math.isfinite(value)]:
            raise not_finite("loss", broken, state.step)
        if not math.isfinite(size) and not self.scaler.is_enabled():  # the scaler expects overflows, and skips the step
            raise not_finite("gradient", groups, state.step)
        if spec.clip_norm and size > spec.clip_norm:
            nn.utils.clip_grads_with_norm_(self.parameters, spec.clip_norm, norm)

        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

        state.step += 1
        for (batch, _), name, value in zip(losses, groups, values, strict=True):
            state.recent.add(name, value, len(batch.rows))
            state.tokens += int(self.streams[batch.stream].supply.costs[batch.rows].sum())


def gradients_of(parameters: Sequence[nn.Parameter]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


def not_finite(what: str, groups: Sequence[str], step: int) -> MinBertError:
    return MinBertError(
        f"The {what} of {', '.join(dict.fromkeys(groups))} is not finite at step {step + 1}. Nothing of this step was "
        "saved. Try a lower `optimizer.lr`, or precision=fp32."
    )
