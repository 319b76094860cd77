"""The gradients of a source that a recurrent decoder reads at every step.

Autograd would make, pad and add a tensor of the source's size at each step. Here the steps read a
detached source and leave notes, which are settled once.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class SourceGradients:
    """For (P, Q) keys and (P, D) values, of which each step reads the first rows."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        self._key_sum = torch.zeros_like(keys)
        self._reads: list[tuple[Tensor, Tensor, Tensor]] = []
        # Every note depends on this, so autograd settles only after the last one.
        self._anchor = _Settle.apply(keys, values, self._key_sum, self._reads)

    def of_keys(self, keys: Tensor) -> Tensor:
        """The same keys, whose gradient counts again."""
        noted: Tensor = _Note.apply(keys, self._anchor, self._key_sum[: len(keys)].add_)
        return noted

    def of_context(self, context: Tensor, weights: Tensor, owners: Tensor) -> Tensor:
        """The same (N, D) context, where value p entered row `owners[p]` with `weights[p]`."""
        reads, weights = self._reads, weights.detach()
        # Off the context's own path, so a pass that stops short of the source leaves no note.
        zeros = context.new_zeros(()).expand_as(context)
        noted: Tensor = _Note.apply(
            zeros, self._anchor, lambda grad: reads.append((grad, weights, owners))
        )
        return context + noted


class _Note(torch.autograd.Function):
    """For an `x` outside the graph, whose gradient goes to `note` alone."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, anchor: Tensor, note: Callable[[Tensor], object]) -> Tensor:
        ctx.note = note
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, None]:
        ctx.note(grad)
        return None, None, None


class _Settle(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, keys: Tensor, values: Tensor, *notes: Any) -> Tensor:
        ctx.notes = notes
        return keys.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        key_sum, reads = ctx.notes
        of_keys, of_values = key_sum.clone(), _of_values(reads, len(key_sum)) if reads else None
        key_sum.zero_()  # for another pass through a retained graph
        reads.clear()
        return of_keys, of_values, None, None


def _of_values(reads: list[tuple[Tensor, Tensor, Tensor]], count: int) -> Tensor:
    """For each value, the weighted sum of the gradients of the contexts that it entered."""
    gradients, weights, owners = zip(*reads, strict=True)
    numbers, rows, first = torch.arange(count, device=owners[0].device), [], 0
    for gradient, of_step in zip(gradients, owners, strict=True):
        rows.append(first + of_step)
        first += len(gradient)
    values, order = torch.cat([numbers[: len(each)] for each in owners]).sort(stable=True)
    return nn.functional.embedding_bag(
        torch.cat(rows)[order],
        torch.cat(gradients),
        torch.searchsorted(values, numbers),
        mode="sum",
        per_sample_weights=torch.cat(weights)[order],
    )
