"""The processes of a launch, and what they exchange."""

import atexit
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import torch
from accelerate import Accelerator, DistributedType, InitProcessGroupKwargs, PartialState
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers
from accelerate.utils import gather_object
from torch import Tensor, distributed

from minbert_hf.model.devices import LaterRead, send, usable_device
from minbert_hf.model.errors import MinBertError, SharedError, suggest
from minbert_hf.training.interruption import Interrupted
from minbert_hf.training.sharing import share

# A process that dies closes its connections. A machine that loses its power or its network only falls silent.
STEP_TIMEOUT = timedelta(minutes=5)
LONG_TIMEOUT = timedelta(hours=12)  # for scoring, and while the main process prepares data or runs a teacher
SMALL_TENSOR = 2**14  # values; an exchange of fewer costs mostly its start
UNSUPPORTED = (DistributedType.DEEPSPEED, DistributedType.FSDP, DistributedType.MEGATRON_LM, DistributedType.XLA)


class Processes:
    """This process's place among all of a launch. Use it as a context manager around the run.

    Args:
        trackers: The names of Accelerate's trackers to log to.
        log_folder: Where they write.
        device: Such as `cpu` or `cuda:1`. By default it is the launcher's choice, or the GPU if there is one.
    """

    def __init__(self, trackers: list[str], log_folder: Path, device: str | None = None) -> None:
        _check_trackers(trackers)
        launched = int(os.environ.get("WORLD_SIZE", 1))
        self.accelerator = Accelerator(
            cpu=device == "cpu" and launched > 1,  # it keeps this choice for good, so a lone process does not tell it
            log_with=trackers or None,
            project_dir=log_folder,
            kwargs_handlers=[InitProcessGroupKwargs(timeout=LONG_TIMEOUT)],
        )
        self.count = self.accelerator.num_processes
        self.rank = self.accelerator.process_index
        self.is_main = self.accelerator.is_main_process
        self.device = self._device(device)
        self._votes: LaterRead | None = None
        if launched > self.count:
            raise MinBertError(
                f"{launched} processes were launched, but they are not connected and would each train alone. "
                'On a machine without GPUs, pass `device="cpu"` or set ACCELERATE_USE_CPU=true.'
            )
        if self.count > 1:
            atexit.register(_disconnect)
            distributed.set_timeout(STEP_TIMEOUT)
        if self.accelerator.distributed_type in UNSUPPORTED:
            raise MinBertError(f"Launch with plain data parallelism, not {self.accelerator.distributed_type.value}.")

    def _device(self, name: str | None) -> torch.device:
        given = self.accelerator.device
        if name is None:
            return given
        if self.count == 1:
            return usable_device(name)
        if name != given.type:
            raise SharedError(f"The launcher gives each process its device, such as {given}. Leave `device` out.")
        return given

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        # Under NCCL, disconnecting waits for the other processes, which would be waiting for this one's gradient.
        if error is not None and not isinstance(error, SharedError | Interrupted):
            atexit.unregister(_disconnect)

    def devices(self) -> str:
        """Those of all processes, in words."""
        own = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type.upper()
        if self.count == 1:
            return f"the {own}"
        return " and ".join(f"{count} x {name}" for name, count in Counter(self.gather(own)).items())

    def on_main[T](self, work: Callable[[], T]) -> T:
        """Run `work` in the main process alone. Every process gets its result, or a mistake that it reports."""
        if self.count == 1:
            return work()
        result: Any = None
        problem = None
        if self.is_main:
            try:
                result = work()
            except (MinBertError, OSError) as error:
                problem = str(error)
        with _long_wait():
            result, problem = share((result, problem))
        if problem is not None:
            raise SharedError(problem)
        return result

    def gather[T](self, value: T) -> list[T]:
        """Every process's `value`, by rank."""
        if self.count == 1:
            return [value]
        with _long_wait():
            return gather_object([value])

    def sum(self, values: Tensor) -> Tensor:
        """The sum of every process's `values`."""
        if self.count == 1:
            return values
        total = values.clone()
        distributed.all_reduce(total)
        return total

    def sum_in_place(self, tensors: list[Tensor]) -> None:
        """Replace each of the `tensors` by its sum over the processes. Only small ones are copied, to go together."""
        if self.count == 1:
            return
        large = [tensor for tensor in tensors if tensor.numel() > SMALL_TENSOR]
        small = [tensor for tensor in tensors if tensor.numel() <= SMALL_TENSOR]
        exchanges = [distributed.all_reduce(tensor, async_op=True) for tensor in large]
        if small:
            joined = torch.cat([tensor.flatten() for tensor in small])
            distributed.all_reduce(joined)
            for tensor, part in zip(small, joined.split([tensor.numel() for tensor in small]), strict=True):
                tensor.copy_(part.view_as(tensor))
        for exchange in exchanges:
            exchange.wait()

    def vote(self, flags: list[bool]) -> list[bool]:
        """For each of the `flags`, whether any process has set it. All get the same answer.

        Several processes get the answer to their call before this one, so that none waits for its device.
        """
        if self.count == 1:
            return flags
        earlier = self._votes
        self._votes = LaterRead(self.sum(send(torch.tensor(flags, dtype=torch.float32), self.device)))
        return [False] * len(flags) if earlier is None else earlier.tensor().bool().tolist()


@contextmanager
def _long_wait() -> Iterator[None]:
    distributed.set_timeout(LONG_TIMEOUT)
    yield
    distributed.set_timeout(STEP_TIMEOUT)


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
