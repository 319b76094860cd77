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
    """0 or 1 / (1 - p). A row is a mixed Weyl sequence, as in SplitMix, from a start of its own.

    Philox, which torch uses, would take longer than the attention around it.
    """
    key = tl.load(seed)
    starts = _mixed(rows.to(tl.uint32) ^ key.to(tl.uint32)) + (key >> 32).to(tl.uint32)
    bits = _mixed(starts + columns.to(tl.uint32) * 0x61C88647)
    return tl.where(bits >= tl.cast(p * 4294967296.0, tl.uint32), 1 / (1 - p), 0.0)


@triton.jit
def _mixed(bits: tl.tensor) -> tl.tensor:
    """MurmurHash3's finaliser, without the last shift, which leaves the high bits as they are."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    return (bits ^ (bits >> 13)) * 0xC2B2AE35
