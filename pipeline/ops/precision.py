"""Mixed precision without needless work."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.ops.packed import Packed

CPU_MULTIPLE = 32


def for_matmuls(x: Tensor) -> Tensor:
    """`x` in the type that autocast gives a matmul, which would cast it anew at each use."""
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


def in_full_precision(layer: nn.Linear, x: Tensor) -> Tensor:
    """layer(x), for a layer too small to gain from half precision, whose output needs digits."""
    with torch.autocast(x.device.type, enabled=False):
        output: Tensor = layer(x.to(layer.bias.dtype))
    return output


def is_cpu_bf16(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.bfloat16


@dataclass(frozen=True)
class Filler:
    """One more sequence, whose results nothing reads, to give a batch a round number of tokens.

    In bf16 a CPU compiles a kernel for each new shape, which takes longer than a small matmul.
    """

    multiple: int = 1

    @classmethod
    def for_device(cls, device: torch.device, *, mixed: bool) -> "Filler":
        return cls(CPU_MULTIPLE if mixed and device.type == "cpu" else 1)

    def added(self, batch: Packed) -> Packed:
        if self.multiple == 1:
            return batch
        positions = torch.arange(self.multiple - len(batch.tokens) % self.multiple)
        return Packed(
            torch.cat([batch.tokens, torch.zeros_like(positions)]),
            torch.cat([batch.positions, positions]),
            np.append(batch.lengths, len(positions)),
        )


NO_FILLER = Filler()
