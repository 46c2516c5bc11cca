"""Checkpoints: one safetensors file each, the same whatever the number of processes."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from minbert_hf.data.cache import checksum
from minbert_hf.model.errors import MinBertError
from minbert_hf.storage.atomic import staged_file
from minbert_hf.training.state import State

OPTIMIZER_SLOTS = ("step", "exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on from one step."""

    state: State
    tensors: dict[str, Tensor]  # "weights/NAME", and "SLOT/NAME" for AdamW's state

    @classmethod
    def of(cls, state: State, network: nn.Module, optimizer: torch.optim.Optimizer) -> Checkpoint:
        """The `state`, with the present tensors of a `network` and its `optimizer`. They are not copied."""
        tensors: dict[str, Tensor] = {}
        for name, parameter in network.named_parameters():
            slots = {"weights": parameter.detach(), **optimizer.state.get(parameter, {})}
            tensors |= {f"{slot}/{name}": tensor for slot, tensor in slots.items()}
        return cls(state, tensors)

    @torch.no_grad()
    def restore(self, network: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        """Copy the tensors into a `network` and its `optimizer`."""
        for name, parameter in network.named_parameters():
            parameter.copy_(self.tensors[f"weights/{name}"])
            if f"step/{name}" in self.tensors:  # a head that no step has used yet has no state
                optimizer.state[parameter] = {
                    slot: self.tensors[f"{slot}/{name}"].to(parameter.device, copy=True) for slot in OPTIMIZER_SLOTS
                }


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoint files in one `folder`."""

    folder: Path

    def files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob(f"step-{'[0-9]' * 9}.safetensors"))

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        """Write a `checkpoint`, and `keep` only that many of the newest."""
        tensors = {name: tensor.cpu() for name, tensor in checkpoint.tensors.items()}
        metadata = {"format": "pt", "state": checkpoint.state.model_dump_json(), "checksum": _checksum(tensors)}
        with staged_file(self.folder / f"step-{checkpoint.state.step:09d}.safetensors") as path:
            save_file(tensors, path, metadata=metadata)
        for path in self.files()[:-keep]:
            path.unlink()

    def fit(self, network: nn.Module) -> bool:
        """Whether the newest one, if there is any, has the weights of `network` in the same shapes."""
        checkpoint = self.latest()
        if checkpoint is None:
            return True
        stored = {name: tensor.shape for name, tensor in checkpoint.tensors.items() if name.startswith("weights/")}
        return stored == {f"weights/{name}": parameter.shape for name, parameter in network.named_parameters()}

    def latest(self) -> Checkpoint | None:
        """The newest one; None if there is none."""
        if not (files := self.files()):
            return None
        advice = "Delete it to continue from before it."
        try:
            with safe_open(files[-1], "pt") as file:
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                metadata = file.metadata()
        except SafetensorError as error:
            raise MinBertError(f"{files[-1]} is damaged ({error}). {advice}") from None
        if "checksum" in metadata and metadata["checksum"] != _checksum(tensors):  # format 1 had none
            raise MinBertError(f"{files[-1]} is damaged (its checksum is wrong). {advice}")
        return Checkpoint(State.model_validate_json(metadata["state"]), tensors)


def _checksum(tensors: dict[str, Tensor]) -> str:
    return checksum({name: tensor.numpy() for name, tensor in tensors.items()})
