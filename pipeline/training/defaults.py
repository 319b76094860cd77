"""Filling in the settings that were left open, from the data and the machine."""

import copy
import math
from typing import Any, TypeVar

import numpy as np

from heedful.pipeline.tasks.base import Task
from heedful.pipeline.training import hardware
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder

T = TypeVar("T")

VALIDATIONS = 10  # in a run of many passes
MOST_STEPS_UNVALIDATED = 5_000


def follow_data(
    given: Settings,
    task: type[Task],
    data: PreparedFolder,
    architecture: dict[str, Any],
    earlier: dict[str, Any] | None,
) -> Settings:
    """The settings with all that shapes the weights decided.

    A run that goes on keeps its `earlier` choices, whatever its length is now.
    """
    settings = copy.deepcopy(given)
    trainer, optimizer, schedule = settings.trainer, settings.optimizer, settings.schedule
    tokens, tuning = int(data.train.lengths.sum(dtype=np.int64)), settings.init is not None
    if earlier is not None:
        settings.batch_tokens = earlier["batch_tokens"]
        settings.validate_every = earlier["validate_every"]
        settings.model["dropout"] = earlier["model"]["dropout"]
        optimizer.lr = earlier["optimizer"]["lr"]
        optimizer.weight_decay = earlier["optimizer"]["weight_decay"]
        schedule.warmup = earlier["schedule"]["warmup"]
        if trainer["max_steps"] is None and trainer["max_epochs"] is None:
            trainer["max_steps"] = earlier["trainer"]["max_steps"]

    suggestion = task.suggest(data, architecture, tuning, None)
    settings.batch_tokens = batch_tokens_for(data, settings.batch_tokens, suggestion.batch_tokens)
    steps_in_a_pass = math.ceil(tokens / settings.batch_tokens)
    if trainer["max_steps"] is None:
        trainer["max_epochs"] = trainer["max_epochs"] or suggestion.epochs
    of_epochs = trainer["max_epochs"] and trainer["max_epochs"] * steps_in_a_pass
    steps = math.ceil(min(limit for limit in (trainer["max_steps"], of_epochs) if limit))
    trainer["max_steps"] = steps

    suggestion = task.suggest(data, architecture, tuning, steps / steps_in_a_pass)
    dropout = _first(settings.model.get("dropout"), suggestion.dropout)
    settings.model = architecture | {"dropout": dropout}
    optimizer.lr = _first(optimizer.lr, suggestion.lr)
    optimizer.weight_decay = _first(optimizer.weight_decay, suggestion.weight_decay)
    schedule.warmup = schedule.warmup_steps(steps)
    passes_between = math.ceil(steps / steps_in_a_pass / VALIDATIONS)
    interval = min(max(passes_between * steps_in_a_pass, 50), MOST_STEPS_UNVALIDATED)
    settings.validate_every = settings.validate_every or interval
    settings.log_every = settings.log_every or min(50, math.ceil(steps / 50))
    return settings


def batch_tokens_for(data: PreparedFolder, given: int | None, suggested: int) -> int:
    """A step must have room for the longest record."""
    longest = int(data.train.lengths.max())
    batch_tokens = given or max(suggested, longest)
    if batch_tokens < longest:
        raise InputError(
            f"batch_tokens={batch_tokens} is less than the longest record of "
            f"{data.path}, which has {longest:,} tokens. It counts tokens, not sentences."
        )
    return batch_tokens


def follow_machine(settings: Settings, weights: int) -> None:
    trainer = settings.trainer
    if trainer["accelerator"] in ("auto", "gpu"):
        on_gpu = trainer["accelerator"] == "gpu"
        trainer["accelerator"] = "cuda" if on_gpu else hardware.default_device().type
    kind = trainer["accelerator"]
    trainer["precision"] = trainer["precision"] or hardware.default_precision(kind)
    settings.workers = _first(settings.workers, 0 if kind == "cpu" else 2)
    settings.micro_batch_tokens = settings.micro_batch_tokens or hardware.default_micro_batch(
        kind, settings.model, weights
    )


def _first(given: T | None, suggested: T) -> T:
    return suggested if given is None else given
