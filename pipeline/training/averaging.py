"""A running average of the weights, which is what gets validated and saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from heedful.pipeline.training.sharding import laid_out_like, whole


class WeightAveraging(Callback):
    """Step t enters with weight 1 / (1 + share * (t - 1)).

    The average so spans about the last `share` of the steps so far, in a run of any length.
    """

    state_key = "Averaging"  # in stored checkpoints, whatever the class is called

    def __init__(self, share: float) -> None:
        self.share = share
        self._weights: list[Tensor] = []
        self._averages: list[Tensor] = []
        self._step = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step
        if self.share:
            learns = [weight.requires_grad for weight in pl_module.parameters()]
            self._weights = list(compress(pl_module.parameters(), learns))
            if len(self._averages) == len(learns):  # a stored run may have those of fixed weights
                self._averages = list(compress(self._averages, learns))
            loaded = (each.to(pl_module.device) for each in self._averages)
            averages = list(map(laid_out_like, self._weights, loaded)) or self._weights
            self._averages = [each.detach().clone() for each in averages]

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self.share and trainer.global_step > self._step:
            fraction = 1 / (1 + self.share * self._step)
            torch._foreach_lerp_(self._averages, self._weights, fraction)
            self._step = trainer.global_step

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._swap()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._swap()

    @contextmanager
    def applied(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def state_dict(self) -> dict[str, Any]:
        return {"averages": whole(self._averages)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._averages = state_dict["averages"]

    @torch.no_grad()
    def _swap(self) -> None:
        for weight, average in zip(self._weights, self._averages, strict=True):
            kept = weight.clone()
            weight.copy_(average)
            average.copy_(kept)
