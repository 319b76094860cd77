"""The settings of a run. conf/train.yaml holds their defaults and says what each means."""

import math
from dataclasses import dataclass, field
from typing import Any

from heedful.preprocessing.errors import InputError

PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")


@dataclass(kw_only=True)
class OptimizerSettings:
    name: str
    lr: float | None
    weight_decay: float | None
    betas: list[float] = field(default_factory=lambda: [0.9, 0.98])
    eps: float = 1e-8
    momentum: float = 0.0


@dataclass(kw_only=True)
class ScheduleSettings:
    name: str
    warmup: float
    floor: float = 0.0

    def warmup_steps(self, steps: int) -> int:
        return math.ceil(self.warmup * steps if self.warmup < 1 else self.warmup)


@dataclass(kw_only=True)
class Settings:
    data: str
    out: str
    init: str | None
    overwrite: bool
    seed: int
    batch_tokens: int | None
    micro_batch_tokens: int | None
    average: float
    validate_every: int | None
    patience: int | None
    checkpoint_every: int | None
    log_every: int | None
    workers: int | None
    one_batch: bool
    task: dict[str, Any]
    model: dict[str, Any]
    optimizer: OptimizerSettings
    schedule: ScheduleSettings
    trainer: dict[str, Any]
    callbacks: dict[str, Any]
    loggers: dict[str, Any]

    def check(self) -> None:
        for name in (
            *("batch_tokens", "micro_batch_tokens", "validate_every", "patience"),
            *("checkpoint_every", "log_every"),
        ):
            _check_range(name, getattr(self, name), 1)
        for name, value, lowest, highest in (
            ("seed", self.seed, 0, 2**63 - 1),
            ("workers", self.workers, 0, 256),
            ("average", self.average, 0, 1),
            ("model.dropout", self.model.get("dropout"), 0, 0.99),
            ("optimizer.lr", self.optimizer.lr, 0, math.inf),
            ("optimizer.weight_decay", self.optimizer.weight_decay, 0, math.inf),
            ("optimizer.eps", self.optimizer.eps, 0, 1),
            ("optimizer.momentum", self.optimizer.momentum, 0, 0.9999),
            *(("optimizer.betas", beta, 0, 0.999999) for beta in self.optimizer.betas),
            ("schedule.warmup", self.schedule.warmup, 0, math.inf),
            ("schedule.floor", self.schedule.floor, 0, 1),
            ("trainer.max_steps", self.trainer["max_steps"], 1, math.inf),
            ("trainer.max_epochs", self.trainer["max_epochs"], 1e-6, math.inf),
            ("trainer.num_nodes", self.trainer["num_nodes"], 1, math.inf),
            ("trainer.gradient_clip_val", self.trainer["gradient_clip_val"], 0, math.inf),
        ):
            _check_range(name, value, lowest, highest)
        if len(self.optimizer.betas) != 2:
            raise InputError("optimizer.betas takes two numbers, as in optimizer.betas=[0.9,0.98].")
        if self.trainer["precision"] not in (None, 32, *PRECISIONS):
            raise InputError(
                f"trainer.precision={self.trainer['precision']} is unknown. "
                f"Choose from: {', '.join(PRECISIONS)}."
            )
        for key, ours in (
            ("accumulate_grad_batches", "micro_batch_tokens"),
            ("val_check_interval", "validate_every"),
            ("check_val_every_n_epoch", "validate_every"),
            ("limit_train_batches", "trainer.max_steps"),
            ("log_every_n_steps", "log_every"),
            ("callbacks", "+callbacks.NAME._target_"),
            ("logger", "+loggers.NAME._target_"),
        ):
            if key in self.trainer:
                raise InputError(f"trainer.{key} is not used here. Set {ours}= instead.")


def _check_range(name: str, value: object, lowest: float, highest: float = math.inf) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise InputError(f"{name}={value} must be a number.")
    if not lowest <= value <= highest:
        upper = f" and at most {highest:,}" if highest < math.inf else ""
        raise InputError(f"{name}={value} must be at least {lowest:,}{upper}.")
