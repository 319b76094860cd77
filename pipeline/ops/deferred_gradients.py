"""The gradients of a source that a recurrent decoder reads at every step.

Autograd would make, pad and add a tensor of the source's size at each step. Here each step only
collects its gradient, and the source's is computed once, after the last.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Read = tuple[Tensor, Tensor, Tensor]  # a step's (N, D) grad_sums, its (P,) weights and queries


class DeferredGradients:
    """For (P, Q) keys and (P, D) values, of which each step reads the first rows."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        self._keys, self._grad_keys = keys.detach(), torch.zeros_like(keys)
        self._reads: list[Read] = []
        # Every step depends on this, so autograd reaches it only after all of them.
        self._anchor = _Deliver.apply(keys, values, self._grad_keys, self._reads)

    def first_keys(self, count: int) -> Tensor:
        """keys[:count]"""
        keys: Tensor = _Collect.apply(
            self._keys[:count], self._anchor, self._grad_keys[:count].add_
        )
        return keys

    def through_sums(self, sums: Tensor, weights: Tensor, queries: Tensor) -> Tensor:
        """The same (N, D) sums of detached values, of which p entered row `queries[p]`."""
        reads, weights = self._reads, weights.detach()
        # Off the sums' own path, so a backward pass that stops short of the source adds no read.
        zeros = sums.new_zeros(()).expand_as(sums)
        collecting: Tensor = _Collect.apply(
            zeros, self._anchor, lambda grad: reads.append((grad, weights, queries))
        )
        return sums + collecting


class _Collect(torch.autograd.Function):
    """For an `x` outside the graph, whose gradient goes to `collect` alone."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, anchor: Tensor, collect: Callable[[Tensor], object]) -> Tensor:
        ctx.collect = collect
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, None]:
        ctx.collect(grad)
        return None, None, None


class _Deliver(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, keys: Tensor, values: Tensor, *collected: Any) -> Tensor:
        ctx.collected = collected
        return keys.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        total, reads = ctx.collected
        grad_keys, grad_values = total.clone(), _grad_values(reads, len(total)) if reads else None
        total.zero_()  # for another backward pass through a retained graph
        reads.clear()
        return grad_keys, grad_values, None, None


def _grad_values(reads: list[Read], count: int) -> Tensor:
    """For each value, the weighted sum of the gradients of the sums that it entered."""
    grad_sums, weights, queries = zip(*reads, strict=True)
    numbers, rows, first = torch.arange(count, device=queries[0].device), [], 0
    for grad, of_step in zip(grad_sums, queries, strict=True):
        rows.append(first + of_step)
        first += len(grad)
    values, order = torch.cat([numbers[: len(each)] for each in queries]).sort(stable=True)
    return nn.functional.embedding_bag(
        torch.cat(rows)[order],
        torch.cat(grad_sums),
        torch.searchsorted(values, numbers),
        mode="sum",
        per_sample_weights=torch.cat(weights)[order],
    )
