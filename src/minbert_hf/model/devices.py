"""The way to a device and back. A GPU works through a queue, and a plain copy or read waits until that is empty."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from itertools import accumulate
from typing import Any, TypeVar

import torch
from torch import Tensor

from .errors import MinBertError, OutOfMemory

T = TypeVar("T")

ALIGNMENT = 16  # bytes; kernels load this many at once


def usable_device(name: str | torch.device | None) -> torch.device:
    """The device of this `name`, by default the GPU if there is one. One that this machine lacks is an error."""
    name = name or torch.accelerator.current_accelerator(check_available=True) or "cpu"
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # the last two if torch was built without it
        raise MinBertError(f"Cannot use the device {name!r}: {str(error).splitlines()[0]:.200}") from None


def send(nest: T, device: torch.device) -> T:
    """The `nest` of dataclasses, lists, tuples and dicts, with its host tensors on the `device`, by one copy."""
    if device.type == "cpu":
        return nest
    tensors: dict[int, Tensor] = {}
    _map_tensors(lambda tensor: tensors.setdefault(id(tensor), tensor), nest)
    *starts, size = accumulate((tensor.nbytes + -tensor.nbytes % ALIGNMENT for tensor in tensors.values()), initial=0)
    start_of = dict(zip(tensors, starts, strict=True))

    def place_in(buffer: Tensor, tensor: Tensor) -> Tensor:
        return buffer.narrow(0, start_of[id(tensor)], tensor.nbytes).view(tensor.dtype).view(tensor.shape)

    is_pinned = device.type == "cuda"  # only from pinned memory may the host go on before the copy is done
    on_host = torch.empty(size, dtype=torch.uint8, pin_memory=is_pinned)
    for tensor in tensors.values():
        place_in(on_host, tensor).copy_(tensor)
    on_device = on_host.to(device, non_blocking=is_pinned)
    sent = {key: place_in(on_device, tensor) for key, tensor in tensors.items()}
    return _map_tensors(lambda tensor: sent[id(tensor)], nest)


def _map_tensors(function: Callable[[Tensor], Tensor], nest: Any) -> Any:
    if isinstance(nest, Tensor):
        return function(nest)
    if isinstance(nest, list | tuple):
        return type(nest)(_map_tensors(function, item) for item in nest)
    if isinstance(nest, dict):
        return {key: _map_tensors(function, item) for key, item in nest.items()}
    if is_dataclass(nest) and not isinstance(nest, type):
        return replace(nest, **{one.name: _map_tensors(function, getattr(nest, one.name)) for one in fields(nest)})
    return nest


class LaterRead:
    """Queues a copy of `values` to the host. Reading it waits for that copy, and not for what was queued after it."""

    def __init__(self, values: Tensor) -> None:
        self._values = values.to("cpu", non_blocking=values.is_cuda)
        self._copied = torch.cuda.current_stream(values.device).record_event() if values.is_cuda else None

    def tensor(self) -> Tensor:
        """The values, on the host."""
        if self._copied is not None:
            self._copied.synchronize()
        return self._values


@contextmanager
def advising_on_memory(advice: str) -> Iterator[None]:
    """Within this, running out of memory is an error that ends with the `advice`."""
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError, OutOfMemory):
        raise OutOfMemory(f"The device ran out of memory. {advice}") from None
