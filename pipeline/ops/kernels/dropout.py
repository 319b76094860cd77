"""Dropout within a kernel. The backward pass draws the same mask again, so none is stored."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def new_seed(p: float, device: torch.device) -> Tensor | None:
    """From torch's generator and on the device, so each replay of a graph gets another."""
    return torch.randint(1 << 62, (1,), device=device) if p else None


@triton.jit
def mask(seed: tl.tensor, rows: tl.tensor, columns: tl.tensor, p: tl.tensor) -> tl.tensor:
    """0 or 1 / (1 - p). Philox for each number would outlast the kernel, so it only seeds a row.

    Along the row, MurmurHash3's finaliser mixes a Weyl sequence, as in SplitMix.
    """
    bits = tl.randint(tl.load(seed), rows).to(tl.uint32) + columns.to(tl.uint32) * 0x61C88647
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return tl.where(bits >= tl.cast(p * 4294967296.0, tl.uint32), 1 / (1 - p), 0.0)
