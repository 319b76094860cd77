"""A running average of the weights, which is what gets validated and saved."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from heedful.pipeline.ops.graphs import swap
from heedful.pipeline.training.devices.sharding import laid_out_like, whole


class WeightAverage:
    """It spans about the last `share` of the steps so far, in a run of any length. 0 is off."""

    def __init__(self, share: float) -> None:
        self.share = share
        self.tensors: list[Tensor] = []
        self._weights: list[Tensor] = []

    def start(self, weights: Sequence[Tensor]) -> None:
        """From the loaded state, if there is one."""
        if self.share:
            self._weights = list(weights)
            loaded = (each.to(weights[0].device) for each in self.tensors)
            averages = list(map(laid_out_like, weights, loaded)) or weights
            self.tensors = [each.detach().clone() for each in averages]

    @torch.no_grad()
    def update(self, step: int) -> None:
        """After `step`, counted from 0."""
        if self.share:
            torch._foreach_lerp_(self.tensors, self._weights, 1 / (1 + self.share * step))

    def swap(self) -> None:
        if self._weights:  # Lightning's sanity check comes before the start
            swap(self._weights, self.tensors)

    @contextmanager
    def applied(self) -> Iterator[None]:
        self.swap()
        try:
            yield
        finally:
            self.swap()

    def state_dict(self) -> dict[str, Any]:
        return {"averages": whole(self.tensors)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.tensors = state_dict["averages"]
