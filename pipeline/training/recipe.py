"""Deciding the settings that were left null, from the data and the machine."""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch

from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.hardware import default_device, default_precision, require_usable
from heedful.pipeline.schema import Precision, as_dict
from heedful.pipeline.tasks.base import Task
from heedful.pipeline.training.launch import TOKENS_FOR_A_GPU, Launch, plan_launch
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder

T = TypeVar("T")

VALIDATIONS = 10  # in a run of many epochs
MOST_STEPS_UNVALIDATED = 5_000
CPU_MICRO_BATCH = 4_096


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What follows the data. It shapes the weights, so a resumed run keeps all but its length."""

    architecture: Architecture
    batch_tokens: int
    steps: int
    epochs: float | None
    lr: float
    weight_decay: float
    warmup: int
    validate_every: int
    log_every: int

    @classmethod
    def of(
        cls,
        given: Settings,
        task: type[Task],
        data: PreparedFolder,
        architecture: Architecture,
        *,
        open_ended: bool = False,
    ) -> "Recipe":
        """With `open_ended`, a user's own Trainer decides the length, so nothing follows it."""
        pretrained = given.init is not None
        suggestion = task.suggest(data, architecture, pretrained, None)
        batch_tokens = _batch_tokens(data, given.batch_tokens, suggestion.batch_tokens)
        steps_per_epoch = math.ceil(int(data.train.lengths.sum(dtype=np.int64)) / batch_tokens)
        max_steps, epochs = given.trainer.max_steps, given.trainer.max_epochs
        if max_steps is None:
            epochs = epochs or suggestion.epochs
        steps = math.ceil(min(max_steps or math.inf, (epochs or math.inf) * steps_per_epoch))
        if not open_ended:
            suggestion = task.suggest(data, architecture, pretrained, steps / steps_per_epoch)
        epochs_between = math.ceil(steps / steps_per_epoch / VALIDATIONS)
        interval = min(max(epochs_between * steps_per_epoch, 50), MOST_STEPS_UNVALIDATED)
        return cls(
            architecture=architecture.changed(dropout=_first(given.dropout, suggestion.dropout)),
            batch_tokens=batch_tokens,
            steps=steps,
            epochs=epochs,
            lr=_first(given.optimizer.lr, suggestion.lr),
            weight_decay=_first(given.optimizer.weight_decay, suggestion.weight_decay),
            warmup=given.schedule.warmup_steps(steps),
            validate_every=given.validate_every or interval,
            log_every=given.log_every or min(50, math.ceil(steps / 50)),
        )

    @classmethod
    def resumed(
        cls, given: Settings, task: type[Task], data: PreparedFolder, stored: dict[str, Any]
    ) -> "Recipe":
        """`stored` is what `filled_in` gave when the run was saved."""
        architecture, trainer = Architecture.stored(stored["model"]), given.trainer
        if trainer.max_steps is None and trainer.max_epochs is None:
            trainer = replace(trainer, max_steps=stored["trainer"]["max_steps"])
        kept = replace(given, batch_tokens=stored["batch_tokens"], trainer=trainer)
        return replace(
            cls.of(kept, task, data, architecture),
            architecture=architecture,
            lr=stored["optimizer"]["lr"],
            weight_decay=stored["optimizer"]["weight_decay"],
            warmup=int(stored["schedule"]["warmup"]),
            validate_every=stored["validate_every"],
        )


@dataclass(frozen=True, kw_only=True)
class Placement:
    """What follows the machine."""

    accelerator: str
    precision: Precision
    workers: int
    micro_batch_tokens: int | None  # on GPUs, None until the ranks have agreed on it
    launch: Launch

    @classmethod
    def of(cls, given: Settings, recipe: Recipe) -> "Placement":
        kind, trainer = given.trainer.accelerator, given.trainer
        if kind == "gpu":
            kind = "mps" if torch.backends.mps.is_available() else "cuda"
        kind = default_device().type if kind == "auto" else kind
        if kind in ("cuda", "mps"):
            require_usable(torch.device(kind), "trainer.accelerator")
        # A batch or a strategy that the user chose is spread as it is.
        chosen = given.batch_tokens is not None or trainer.strategy != "auto"
        fed = None if chosen else max(1, recipe.batch_tokens // TOKENS_FOR_A_GPU)
        gpus = torch.cuda.device_count() if kind == "cuda" else 0
        return cls(
            accelerator=kind,
            precision=trainer.precision or default_precision(kind),
            workers=_first(given.workers, 0 if kind == "cpu" else 2),
            micro_batch_tokens=given.micro_batch_tokens or (None if gpus else CPU_MICRO_BATCH),
            launch=plan_launch(trainer.devices, trainer.num_nodes, gpus, fed),
        )


def filled_in(given: Settings, recipe: Recipe, placement: Placement) -> dict[str, Any]:
    """The content of config.yaml."""
    values = as_dict(given)
    values["optimizer"] |= {"lr": recipe.lr, "weight_decay": recipe.weight_decay}
    values["schedule"] |= {"warmup": recipe.warmup}
    values["trainer"] |= {"max_steps": recipe.steps, "max_epochs": recipe.epochs}
    values["trainer"] |= {"accelerator": placement.accelerator, "precision": placement.precision}
    return values | {
        "model": recipe.architecture.as_dict(),
        "batch_tokens": recipe.batch_tokens,
        "validate_every": recipe.validate_every,
        "log_every": recipe.log_every,
        "workers": placement.workers,
        "micro_batch_tokens": placement.micro_batch_tokens,
    }


def _batch_tokens(data: PreparedFolder, given: int | None, suggested: int) -> int:
    """A step must have room for the longest record."""
    longest = int(data.train.lengths.max())
    batch_tokens = given or max(suggested, longest)
    if batch_tokens < longest:
        raise InputError(
            f"batch_tokens={batch_tokens} is less than the longest record of "
            f"{data.path}, which has {longest:,} tokens. It counts tokens, not sentences."
        )
    return batch_tokens


def _first(given: T | None, suggested: T) -> T:
    return suggested if given is None else given
