"""How processes share the work, so that a recipe means the same on any number of them."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import torch
from accelerate import Accelerator, DistributedType, InitProcessGroupKwargs, PartialState
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers
from accelerate.utils import broadcast_object_list
from torch import Tensor

from minbert_hf.model.errors import MinBertError, SharedError, suggest
from minbert_hf.training.interruption import Interrupted

T = TypeVar("T")

# The others wait this long while the main process prepares data or runs a teacher.
PATIENCE = timedelta(hours=12)
SHARDING = (DistributedType.DEEPSPEED, DistributedType.FSDP, DistributedType.MEGATRON_LM, DistributedType.XLA)


class Processes:
    def __init__(self, trackers: list[str], log_folder: Path) -> None:
        _check_trackers(trackers)
        self.accelerator = Accelerator(
            log_with=trackers or None,
            project_dir=log_folder,
            kwargs_handlers=[InitProcessGroupKwargs(timeout=PATIENCE)],
        )
        self.count, self.index = self.accelerator.num_processes, self.accelerator.process_index
        self.device, self.is_main = self.accelerator.device, self.accelerator.is_main_process
        launched = int(os.environ.get("WORLD_SIZE", self.count))
        if launched != self.count:
            raise MinBertError(
                f"{launched} processes were launched, but they are not connected and would each train alone. "
                "On a machine without GPUs, set ACCELERATE_USE_CPU=true."
            )
        if self.count > 1:
            atexit.register(_disconnect)
        if self.accelerator.distributed_type in SHARDING:
            raise MinBertError(f"Launch with plain data parallelism, not {self.accelerator.distributed_type.value}.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # Under NCCL, disconnecting waits for the other processes, which would be waiting for this one's gradient.
        if error is not None and not isinstance(error, SharedError | Interrupted):
            atexit.unregister(_disconnect)

    def on_main(self, work: Callable[[], T]) -> T:
        """Run `work` in the main process alone. Every process gets its result, or its error."""
        if self.count == 1:
            return work()
        outcome: list = [None, None]
        if self.is_main:
            try:
                outcome[0] = work()
            except (MinBertError, OSError) as error:
                outcome[1] = str(error)
        result, problem = broadcast_object_list(outcome)
        if problem is not None:
            raise SharedError(problem)
        return result

    def sum(self, values: Tensor) -> Tensor:
        return values if self.count == 1 else self.accelerator.reduce(values.to(self.device), "sum")

    def sum_in_place(self, tensors: list[Tensor]) -> None:
        """One exchange for all of them."""
        if self.count > 1 and tensors:
            total = self.sum(torch.cat([tensor.flatten() for tensor in tensors]))
            for tensor, part in zip(tensors, total.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))


@dataclass(frozen=True)
class Share:
    """One process's part of a batch.

    Each process computes outputs for its own rows, gathers the others' and takes the loss of the whole batch. Its
    gradient flows through its own rows only, so the sum of all gradients is exactly that of one process, also for a
    loss that compares rows with each other.
    """

    batch: np.ndarray  # the stream's rows in the whole batch
    owned: np.ndarray  # places in `batch`
    processes: Processes

    @property
    def places(self) -> np.ndarray:
        """What to compute. With no row of its own, a process computes one and ignores it, to have the same graph."""
        return self.owned if len(self.owned) else np.zeros(1, int)

    @property
    def rows(self) -> np.ndarray:
        return self.batch[self.places]

    def gather(self, outputs: Tensor) -> Tensor:
        """(own rows, ...) -> (all rows of the batch, ...), in float32."""
        outputs = outputs.float()
        if self.processes.count == 1:
            return outputs
        owned = torch.as_tensor(self.owned, device=outputs.device)
        own = outputs.new_zeros(len(self.batch), *outputs.shape[1:]).index_copy(0, owned, outputs[: len(owned)])
        return own + (self.processes.sum(own.detach()) - own.detach())


def _disconnect() -> None:
    PartialState().destroy_process_group()


def _check_trackers(trackers: list[str]) -> None:
    """Accelerate would pass over a tracker that is not installed without a word."""
    installed = {str(tracker) for tracker in get_available_trackers()}
    for name in trackers:
        if name not in LOGGER_TYPE_TO_CLASS:
            raise MinBertError(f"Unknown tracker {name!r}. {suggest(name, LOGGER_TYPE_TO_CLASS)}")
        if name not in installed:
            raise MinBertError(f"The tracker {name!r} is not installed.")
