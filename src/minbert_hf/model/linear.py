"""A linear layer that picks the faster of PyTorch's two CPU libraries.

MKL, the default, leaves AVX-512 unused on AMD processors. oneDNN uses it, and is up to twice as fast there.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear` by oneDNN. The operator is private to torch, so call this only if `PREFERS_ONEDNN`."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def prefers_onednn() -> bool:
    """Whether oneDNN is the faster library here, and a trial shows that its operator still does what we expect.

    Every published model carries this file, so it must work on torch releases that change or drop the operator.
    """
    try:
        cpu = torch.cpu.get_capabilities()
        if "AMD" not in cpu["cpu_name"] or not cpu["avx512_f"]:
            return False
        rows = torch.arange(12, dtype=torch.float32, device="cpu").view(4, 3)
        weight = rows[:2] - 1
        bias = rows[1, :2]
        return torch.equal(onednn_linear(rows, weight, bias), F.linear(rows, weight, bias))
    except Exception:  # whatever a later release raises
        return False


PREFERS_ONEDNN = prefers_onednn()


class Linear(nn.Linear):
    """`nn.Linear`, by oneDNN where that is faster: in eager float32 inference on such a CPU."""

    def forward(self, rows: Tensor) -> Tensor:
        if PREFERS_ONEDNN and self._suits_onednn(rows):
            return onednn_linear(rows, self.weight, self.bias)
        return super().forward(rows)

    def _suits_onednn(self, rows: Tensor) -> bool:
        is_float32 = rows.dtype == self.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        is_eager_inference = not torch.is_grad_enabled() and not torch.compiler.is_compiling()
        return rows.is_cpu and is_float32 and is_eager_inference
