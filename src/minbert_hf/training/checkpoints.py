"""Checkpoints: one safetensors file each, the same whatever the number of processes."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from minbert_hf.data.atomic import staged_file
from minbert_hf.data.cache import checksum
from minbert_hf.model.errors import MinBertError
from minbert_hf.training.state import State

OPTIMIZER_SLOTS = ("step", "exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class Checkpoint:
    state: State
    tensors: dict[str, Tensor]  # "weights/NAME", and "SLOT/NAME" for AdamW's state

    @classmethod
    def of(cls, state: State, network: nn.Module, optimizer: torch.optim.Optimizer) -> "Checkpoint":
        tensors: dict[str, Tensor] = {}
        for name, parameter in network.named_parameters():
            slots = {"weights": parameter.detach(), **optimizer.state.get(parameter, {})}
            tensors |= {f"{slot}/{name}": tensor for slot, tensor in slots.items()}
        return cls(state, tensors)

    @torch.no_grad()
    def restore(self, network: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        for name, parameter in network.named_parameters():
            parameter.copy_(self.tensors[f"weights/{name}"])
            if f"step/{name}" in self.tensors:  # a head that no step has used yet has no state
                optimizer.state[parameter] = {
                    slot: self.tensors[f"{slot}/{name}"].to(parameter.device, copy=True) for slot in OPTIMIZER_SLOTS
                }


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    def files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob(f"step-{'[0-9]' * 9}.safetensors"))

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        tensors = {name: tensor.cpu() for name, tensor in checkpoint.tensors.items()}
        metadata = {"format": "pt", "state": checkpoint.state.model_dump_json(), "checksum": _checksum(tensors)}
        with staged_file(self.folder / f"step-{checkpoint.state.step:09d}.safetensors") as path:
            save_file(tensors, path, metadata=metadata)
        for path in self.files()[:-keep]:
            path.unlink()

    def latest(self) -> Checkpoint | None:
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
