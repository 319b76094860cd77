"""The settings of a run as they were given. conf/train.yaml says what each means.

A default here is what a run had that was stored before its field existed.
"""

import math
import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, cast

from heedful.pipeline.schema import (
    Count,
    DropoutP,
    NotNegative,
    Precision,
    Range,
    Share,
    converted,
)
from heedful.preprocessing.errors import InputError

Shuffle = Literal["records", "runs"]

CONFIG_HEADING = "# The settings of this heedful run"  # tells our config.yaml from a user's
_OURS_FOR_LIGHTNINGS = {
    "accumulate_grad_batches": "micro_batch_tokens",
    "val_check_interval": "validate_every",
    "check_val_every_n_epoch": "validate_every",
    "limit_train_batches": "trainer.max_steps",
    "log_every_n_steps": "log_every",
    "callbacks": "+callbacks.NAME._target_",
    "logger": "+loggers.NAME._target_",
}


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    name: Literal["muon", "adamw", "sgd"]
    lr: NotNegative | None = None
    weight_decay: NotNegative | None = None
    betas: list[Annotated[float, Range(0, 0.999999)]] = field(default_factory=lambda: [0.9, 0.98])
    eps: Share = 1e-8
    momentum: Annotated[float, Range(0, 0.9999)] | None = 0.0
    iterations: Literal[3, 5] | None = 5
    block: Annotated[int, Range(0)] | None = 0

    def __post_init__(self) -> None:
        if len(self.betas) != 2:
            raise InputError("optimizer.betas takes two numbers, as in optimizer.betas=[0.9,0.98].")

    @property
    def unread(self) -> tuple[str, ...]:
        of_muon = "iterations", "block"
        by_name = {"adamw": ("momentum", *of_muon), "sgd": ("betas", "eps", *of_muon)}
        return by_name.get(self.name, ())


@dataclass(frozen=True, kw_only=True)
class ScheduleSettings:
    name: Literal["linear", "cosine", "constant", "inverse_sqrt"]
    warmup: NotNegative
    floor: Share = 0.0
    decay: Annotated[float, Range(1e-6, 1)] = 1.0

    def warmup_steps(self, steps: int) -> int:
        return math.ceil(self.warmup * steps if self.warmup < 1 else self.warmup)

    @property
    def unread(self) -> tuple[str, ...]:
        return () if self.name in ("linear", "cosine") else ("floor", "decay")


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    accelerator: str = "auto"
    devices: Any = "auto"
    num_nodes: Count = 1
    strategy: Literal["auto", "ddp", "fsdp"] = "auto"
    precision: Precision | None = None
    max_steps: Annotated[int | float, Range(1)] | None = None
    max_epochs: Annotated[int | float, Range(1e-6)] | None = None
    gradient_clip_val: NotNegative | None = 1.0
    activation_checkpointing: bool = False
    others: dict[str, Any] = field(default_factory=dict)  # further arguments of Lightning's Trainer

    def __post_init__(self) -> None:
        for key in self.others.keys() & _OURS_FOR_LIGHTNINGS.keys():
            raise InputError(
                f"trainer.{key} is not used here. Set {_OURS_FOR_LIGHTNINGS[key]}= instead."
            )


@dataclass(frozen=True, kw_only=True)
class Settings:
    data: str
    out: str
    init: str | None = None
    resume: str | None = None
    freeze: Annotated[int, Range(0)] | None = None
    mix: dict[str, str] = field(default_factory=dict)
    share: dict[str, Annotated[float, Range(0.001, 0.99)]] = field(default_factory=dict)
    minutes: Annotated[float, Range(0.01, 10**7)] | None = None
    overwrite: bool = False
    seed: Annotated[int, Range(0, 2**63 - 1)] = 0
    shuffle: Shuffle | None = None
    batch_tokens: Count | None = None
    micro_batch_tokens: Count | None = None
    average: Share = 0.1
    validate_every: Count | None = None
    monitor: str | None = None
    patience: Count | None = None
    checkpoint_every: Count | None = None
    keep_every: Count | None = None
    log_every: Count | None = None
    workers: Annotated[int, Range(0, 256)] | None = None
    one_batch: bool = False
    compile: bool = False
    cuda_graphs: bool | None = False
    # The task and the network's family each check theirs against a class of their own.
    task: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any]
    optimizer: OptimizerSettings
    schedule: ScheduleSettings
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    callbacks: dict[str, Any] = field(default_factory=dict)
    loggers: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in [*self.mix, *self.share]:
            if not isinstance(name, str):
                raise InputError(f"In a YAML file, put the name in mix.{name} in quotes.")
            if not re.fullmatch(r"[\w-]+", name):
                raise InputError(f"The name in mix.{name} may have letters, digits, _ and - only.")
            if not (self.mix.get(name) and name in self.share):
                raise InputError(f"Give both mix.{name}=DIR and share.{name}=X, such as 0.3.")
        if (total := round(sum(self.share.values()), 9)) > 0.99:
            raise InputError(
                f"The shares add up to {total:g}. They may be 0.99 at most, since "
                "data= has the rest."
            )

    @property
    def dropout(self) -> float | None:
        given = converted(self.model.get("dropout"), DropoutP | None, "model.dropout")
        return cast(float | None, given)
