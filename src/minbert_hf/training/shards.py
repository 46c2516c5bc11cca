"""How processes divide a batch, so that a recipe means the same on any number of them.

Each process computes the outputs for its own rows, gathers those of the others, and takes the loss of the whole batch.
Its gradient flows through its own rows only. The sum of all processes' gradients is therefore exactly the gradient of
one process, also for a loss that compares rows with each other.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from minbert_hf.training.processes import Processes


@dataclass(frozen=True)
class Shard:
    """One process's part of a batch. With a single process it is the whole batch."""

    all_rows: np.ndarray  # the whole batch, as indices into its stream
    owned: Tensor  # this process's part, as positions in `all_rows`
    processes: Processes

    @property
    def positions(self) -> np.ndarray:
        """What to compute. With no row of its own, a process computes one and ignores it, to have the same graph."""
        return self.owned.numpy() if len(self.owned) else np.zeros(1, int)

    @property
    def rows(self) -> np.ndarray:
        """What to compute, as indices into the stream."""
        return self.all_rows[self.positions]

    def gather(self, outputs: Tensor) -> Tensor:
        """This process's (rows, ...) `outputs` -> (all rows, ...) in float32."""
        outputs = outputs.float()
        if self.processes.count == 1:
            return outputs
        zeros = outputs.new_zeros(len(self.all_rows), *outputs.shape[1:])
        own = zeros.index_copy(0, self.owned, outputs[: len(self.owned)])
        # An all-gather, as the sum of tensors that are zero outside their own rows. Only `own` keeps its gradient.
        others = self.processes.sum(own.detach()) - own.detach()
        return own + others


def assign_to_ranks(lengths: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """The rank of each row: longest first, to whichever has the fewest tokens.

    Args:
        lengths: (rows,) their tokens.
        loads: (ranks,) the tokens that each has in this pass so far. The rows' tokens are added to it.
    """
    ranks = np.zeros(len(lengths), int)
    for row in np.argsort(-lengths, kind="stable"):
        ranks[row] = loads.argmin()
        loads[ranks[row]] += lengths[row]
    return ranks
