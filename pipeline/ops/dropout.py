"""Dropout with cheap random numbers on a CPU."""

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 1 << 16


class Dropout(nn.Module):
    """`nn.Dropout`, whose CPU kernel costs a small model as much as its matmuls.

    On a CPU one 64-bit draw decides four elements, so p is rounded to 1 part in 65,536.
    """

    def __init__(self, p: float) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {p}")
        self.p = p

    @property
    def active_p(self) -> float:
        return self.p if self.training else 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not self.active_p:
            return x
        if not _draws_its_own(x):
            return nn.functional.dropout(x, self.p)
        return x * self._mask(x).to(x.dtype)

    def added(self, x: Tensor, update: Tensor) -> Tensor:
        """x + dropout(update), with no tensor in between."""
        if self.active_p and _draws_its_own(x):
            return self.forward(update.to(x.dtype)).add_(x)
        return torch.add(x, self(update))

    def _mask(self, x: Tensor) -> Tensor:
        # Seeded from torch, so torch.manual_seed and activation checkpointing govern it.
        bits = np.random.SFC64(int(torch.randint(1 << 62, ())))
        draws = bits.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
        dropped = int(self.p * LEVELS)
        mask = np.multiply(draws >= dropped, np.float32(LEVELS / (LEVELS - dropped)))
        return torch.from_numpy(mask).view(x.shape)


def _draws_its_own(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()
