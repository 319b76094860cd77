"""A batch as one buffer, which crosses to another process and then to a GPU in one copy each."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from heedful.pipeline.ops.packed import leaves_of, map_leaves

ALIGNMENT = 16  # bytes, which compiled kernels expect of their inputs


@dataclass(frozen=True)
class _Slot:
    start: int
    shape: torch.Size
    dtype: torch.dtype

    def within(self, buffer: Tensor) -> Tensor:
        end = self.start + self.shape.numel() * self.dtype.itemsize
        return buffer[self.start : end].view(self.dtype).view(self.shape)


@dataclass(frozen=True)
class FlatBatch:
    buffer: Tensor  # of bytes
    skeleton: Any  # the batch, with a slot of the buffer in the place of each tensor
    # Of a static batch: all that the host can read of it. Those that share it share a CUDA graph.
    signature: str | None

    @classmethod
    def of(cls, batch: Any, *, static: bool) -> "FlatBatch":
        """A static batch loses its NumPy arrays, so work that would freeze one fails instead."""
        slots: dict[Tensor, _Slot] = {}
        size = 0

        def replaced(leaf: Any) -> Any:
            nonlocal size
            if not isinstance(leaf, Tensor):
                return None if static and isinstance(leaf, np.ndarray) else leaf
            if leaf not in slots:
                slots[leaf] = _Slot(size, leaf.shape, leaf.dtype)
                size += leaf.nbytes + -leaf.nbytes % ALIGNMENT
            return slots[leaf]

        skeleton = map_leaves(batch, replaced)
        buffer = torch.zeros(size, dtype=torch.uint8)
        for tensor, slot in slots.items():
            slot.within(buffer).copy_(tensor)
        return cls(buffer, skeleton, repr(leaves_of(skeleton)) if static else None)

    def to(self, device: torch.device) -> Self:
        return replace(self, buffer=self.buffer.to(device, non_blocking=device.type == "cuda"))

    def pin_memory(self) -> Self:
        return replace(self, buffer=self.buffer.pin_memory())

    def unpacked(self) -> Any:
        """The batch, whose tensors are views of the buffer."""
        return map_leaves(
            self.skeleton, lambda leaf: leaf.within(self.buffer) if type(leaf) is _Slot else leaf
        )


NO_INPUT = FlatBatch.of(None, static=True)
