"""Optimizers, and the learning rate as a function of the step."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from heedful.pipeline.ops.newton_schulz import orthogonalised
from heedful.pipeline.training.devices.sharding import laid_out_like, local, whole_stack
from heedful.pipeline.training.settings import OptimizerSettings, ScheduleSettings

NARROWEST_FOR_MUON = 16  # a head with a few classes is left to AdamW

# In the decay: the share of the way from the floor to the peak, by progress from 0 to 1.
DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "constant": lambda progress: 1,
}


def build_optimizer(network: nn.Module, settings: OptimizerSettings, *, fused: bool) -> Optimizer:
    """The settings are a recipe's, with no nulls. Biases and norms get no weight decay."""
    lr, weight_decay, momentum = settings.lr, settings.weight_decay, settings.momentum
    assert lr is not None and weight_decay is not None and momentum is not None
    linear = {module.weight for module in network.modules() if isinstance(module, nn.Linear)}
    hidden, embeddings, vectors = [], [], []
    for weight in network.parameters():
        if not weight.requires_grad:
            continue
        if weight.ndim < 2:
            vectors.append(weight)
        elif weight in linear and min(weight.shape) >= NARROWEST_FOR_MUON:
            hidden.append(weight)
        else:
            embeddings.append(weight)
    groups: list[dict[str, Any]] = [
        {"params": hidden},
        {"params": embeddings},
        {"params": vectors, "weight_decay": 0.0},
    ]
    if settings.name == "sgd":
        return SGD(groups, lr, momentum, weight_decay=weight_decay)
    groups[0] |= {"momentum": momentum, "iterations": settings.iterations, "block": settings.block}
    betas = settings.betas[0], settings.betas[1]
    kind = {"adamw": AdamW, "muon": Muon}[settings.name]
    return kind(groups, lr, betas, settings.eps, weight_decay, fused=fused or None)


def choose_kernels(optimizer: Optimizer, *, capturable: bool) -> None:
    """They are this start's choice, and not a stored run's. A graph needs the lr on the device."""
    for group in optimizer.param_groups:
        if isinstance(optimizer, SGD):
            group["fused"] = capturable or None
        else:
            group["capturable"] = capturable


class Muon(AdamW):
    """Orthogonalised momentum for the first group, the hidden matrices, and AdamW for the rest.

    The step is scaled to AdamW's size (Liu et al., 2025), so one lr serves both. Unlike
    `torch.optim.Muon`, it batches matrices of one shape, and uses half precision only where fast.
    """

    shared_by_ranks = False  # whether each rank orthogonalises only its share of the matrices

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Also for the checkpoint of a user's own Trainer, which may be older than a setting."""
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.param_groups[0].setdefault("iterations", 5)
        self.param_groups[0].setdefault("block", 0)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        group = self.param_groups[0]
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        # In fp16 the loss scaler sets this, on the device, where a gradient has overflowed.
        overflow: Tensor | None = getattr(self, "found_inf", None)
        lr = group["lr"] if overflow is None else group["lr"] * (overflow == 0)
        for shape, weights in by_shape.items():
            orthogonalise = orthogonalised_by_ranks if self.shared_by_ranks else orthogonalised
            ahead = self._look_ahead(weights, group["momentum"], overflow)
            steps = orthogonalise(ahead, group["iterations"], group["block"])
            steps *= lr * (0.2 * max(shape) ** 0.5)
            rows = list(map(local, weights))
            torch._foreach_mul_(rows, 1 - lr * group["weight_decay"])
            torch._foreach_sub_(rows, [local(each) for each in map(laid_out_like, weights, steps)])
        hidden, group["params"] = group["params"], []  # so that AdamW passes them by
        try:
            super().step()
        finally:
            group["params"] = hidden
        return loss

    def _look_ahead(
        self, weights: list[Tensor], momentum: float, overflow: Tensor | None
    ) -> Tensor:
        """Nesterov momentum, as one (N, rows, columns) tensor."""
        for weight in weights:
            if not self.state[weight]:  # AdamW expects a "step" in any state that it loads
                self.state[weight] = {"momentum": torch.zeros_like(weight), "step": torch.zeros(())}
        buffers = [local(self.state[weight]["momentum"]) for weight in weights]
        gradients = torch.stack(
            [local(weight.grad) for weight in weights if weight.grad is not None]
        )
        if overflow is not None:  # which leaves the momentum as it is
            gradients = torch.where(overflow == 0, gradients, torch.stack(buffers))
        torch._foreach_lerp_(buffers, gradients.unbind(), 1 - momentum)
        torch._foreach_lerp_(gradients.unbind(), buffers, momentum)
        return whole_stack(gradients, weights[0])


def orthogonalised_by_ranks(matrices: Tensor, iterations: int, block: int) -> Tensor:
    """In place, where every rank holds the same matrices."""
    shares = matrices.tensor_split(min(dist.get_world_size(), len(matrices)))
    if (rank := dist.get_rank()) < len(shares):
        shares[rank].copy_(orthogonalised(shares[rank], iterations, block))
    for sending in [dist.broadcast(each, rank, async_op=True) for rank, each in enumerate(shares)]:
        sending.wait()
    return matrices


def lr_factor(schedule: ScheduleSettings, step: int, steps: int) -> float:
    """The share of the peak learning rate for `step`, counted from 0. The warm-up is in steps."""
    if step < schedule.warmup:
        return (step + 1) / schedule.warmup
    if schedule.name == "inverse_sqrt":
        return math.sqrt(max(1, schedule.warmup) / (step + 1))
    level_until = max(schedule.warmup, steps * (1 - schedule.decay))
    progress = max(0, step - level_until) / (steps - level_until)
    return schedule.floor + (1 - schedule.floor) * DECAYS[schedule.name](progress)
