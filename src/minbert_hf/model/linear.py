"""A linear layer that picks the faster of PyTorch's two CPU libraries."""

import torch
from torch import Tensor, nn

_CPU = torch.cpu.get_capabilities()
_AMD_WITH_AVX512 = "AMD" in _CPU.get("cpu_name", "") and _CPU.get("avx512_f", False)
# MKL, the default, leaves AVX-512 unused on AMD processors. oneDNN uses it, and is up to twice as fast there.
PREFERS_ONEDNN = _AMD_WITH_AVX512 and torch.backends.mkldnn.is_available()


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        plain_float32 = rows.dtype == self.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        eager_inference = not torch.is_grad_enabled() and not torch.compiler.is_compiling()
        if PREFERS_ONEDNN and rows.is_cpu and plain_float32 and eager_inference:
            return torch.ops.mkldnn._linear_pointwise(rows, self.weight, self.bias, "none", [], "")
        return super().forward(rows)
