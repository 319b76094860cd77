"""The gradients of a step: summed over its micro-batches, and then over the ranks."""

from collections.abc import Iterator, Sequence
from typing import cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule

BUCKET_SIZE = 1 << 23  # numbers in one all-reduce, unless a single weight has more
ALIGNMENT = 4  # numbers; fused optimizers are fast on gradients that start on 16 bytes


class Gradients:
    """Where autograd leaves them, which spares one CPU process two passes over a buffer."""

    def __init__(self, weights: Sequence[nn.Parameter]) -> None:
        self.weights = weights

    def hold_back(self, more_follow: bool) -> None:
        """Called before each micro-batch."""

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def reduce(self) -> None:
        """After it, each weight's `grad` is the sum over all ranks."""
        for weight in self.weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)

    def clear(self) -> None:
        for weight in self.weights:
            weight.grad = None

    def close(self) -> None:
        pass


class ShardedGradients(Gradients):
    """FSDP reduces them itself, block by block, during the last backward pass of a step."""

    def __init__(self, task: nn.Module, ranks: int) -> None:
        super().__init__([*task.parameters()])
        self.task, self.ranks = task, ranks

    def hold_back(self, more_follow: bool) -> None:
        cast(FSDPModule, self.task).set_requires_gradient_sync(not more_follow)

    def backward(self, loss: Tensor) -> None:
        (loss * self.ranks).backward()  # FSDP takes the mean

    def reduce(self) -> None:
        pass


class FlatGradients(Gradients):
    """In one buffer, whose address a CUDA graph can hold. Its buckets are reduced one by one.

    NCCL stays outside the graphs, as all ranks would have to replay the same one in every step. The
    backward pass only marks each finished bucket with an event, for which its all-reduce waits.
    """

    def __init__(self, weights: Sequence[nn.Parameter], ranks: int) -> None:
        super().__init__(weights)
        groups = list(_in_buckets(weights))
        sizes = [sum(map(_aligned_size, group)) for group in groups]
        self.flat, self.ranks = weights[0].new_zeros(sum(sizes)), ranks
        overlaps = ranks > 1 and self.flat.is_cuda
        self._stream = torch.cuda.Stream(self.flat.device) if overlaps else None
        self._buckets = [
            _Bucket(group, part, torch.cuda.Event(external=True) if overlaps else None)
            for group, part in zip(groups, self.flat.split(sizes), strict=True)
        ]
        self._hooks = [
            weight.register_post_accumulate_grad_hook(bucket.note_arrival)
            for bucket in self._buckets
            for weight in bucket.weights
        ]

    def backward(self, loss: Tensor) -> None:
        for bucket in self._buckets:
            bucket.expect_gradients()
        loss.backward()
        for bucket in self._buckets:
            if bucket.missing:  # a weight that the loss does not depend on
                bucket.add_gradients()

    def reduce(self) -> None:
        """The host is here long before a GPU has ended a large backward pass."""
        if self.ranks == 1:
            return
        sendings = []
        for bucket in self._buckets:
            if self._stream is None or bucket.finished is None:
                sendings.append(dist.all_reduce(bucket.flat, async_op=True))
                continue
            self._stream.wait_event(bucket.finished)
            with torch.cuda.stream(self._stream):  # NCCL waits for the current stream
                sendings.append(dist.all_reduce(bucket.flat, async_op=True))
        for sending in sendings:
            sending.wait()

    def clear(self) -> None:
        self.flat.zero_()

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
        for bucket in self._buckets:
            bucket.expect_gradients()


class _Bucket:
    """Autograd would launch a kernel to add each gradient. This adds them all in one."""

    def __init__(
        self, weights: list[nn.Parameter], flat: Tensor, finished: torch.cuda.Event | None
    ) -> None:
        self.weights, self.flat, self.finished, self.missing = weights, flat, finished, 0
        parts = flat.split(list(map(_aligned_size, weights)))
        self.sums = [
            part[: weight.numel()].view_as(weight)
            for weight, part in zip(weights, parts, strict=True)
        ]

    def expect_gradients(self) -> None:
        self.missing = len(self.weights)
        for weight in self.weights:
            weight.grad = None

    def note_arrival(self, weight: Tensor) -> None:
        self.missing -= 1
        if not self.missing:
            self.add_gradients()

    def add_gradients(self) -> None:
        sums, gradients = [], []
        for weight, total in zip(self.weights, self.sums, strict=True):
            if weight.grad is not None and weight.grad is not total:
                sums.append(total)
                gradients.append(weight.grad)
            weight.grad = total
        if sums:
            torch._foreach_add_(sums, gradients)
        if self.finished is not None:
            self.finished.record()


def _in_buckets(weights: Sequence[nn.Parameter]) -> Iterator[list[nn.Parameter]]:
    """As the backward pass reaches them. Vectors go last, since final norms stand out of order."""
    vectors = [weight for weight in weights if weight.ndim < 2]
    matrices = [weight for weight in weights if weight.ndim >= 2]
    bucket: list[nn.Parameter] = []
    size = 0
    for weight in reversed([*vectors, *matrices]):
        if bucket and size + weight.numel() > BUCKET_SIZE:
            yield bucket
            bucket, size = [], 0
        bucket.append(weight)
        size += weight.numel()
    yield bucket


def _aligned_size(weight: Tensor) -> int:
    return weight.numel() + -weight.numel() % ALIGNMENT
