"""Deciding the settings that were left null, from the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from heedful.pipeline.networks.bert import BertConfig
from heedful.pipeline.networks.config import NetworkConfig
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.networks.transformer import TransformerConfig
from heedful.pipeline.schema import as_dict
from heedful.pipeline.tasks.base import MUON_MOMENTUM, Suggestion, Task
from heedful.pipeline.training.data.mixing import Mixed, own_tokens
from heedful.pipeline.training.data.plan_in_runs import exceeds_a_block
from heedful.pipeline.training.devices.placement import Placement
from heedful.pipeline.training.settings import (
    OptimizerSettings,
    ScheduleSettings,
    Settings,
    Shuffle,
)
from heedful.pipeline.training.step.optimizers import lr_factor
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder

T = TypeVar("T")

VALIDATIONS = 10  # in a run of many epochs
FEWEST_STEPS_UNVALIDATED, MOST_STEPS_UNVALIDATED = 50, 5_000
FEWEST_RECORDED_STEPS = 1_000  # from scratch; a small model replays hundreds in a search's time
SMALL_BATCH = 16  # tokens for each channel; up to there five iterations take a sixth of a step
TINY_BATCH = 8  # up to there, strips save more time than they lose in each step
STRIP, NARROWEST_IN_STRIPS = 64, 256
MOST_WEIGHT_DECAY = 1.0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What follows the data. It shapes the weights, so a resumed run keeps all but its length."""

    architecture: Architecture
    task: dict[str, Any]
    batch_tokens: int
    shuffle: Shuffle
    steps: int
    steps_a_minute: float | None  # as `minutes=` was planned, with all that is not a step
    epochs: float | None
    optimizer: OptimizerSettings  # with no nulls
    schedule: ScheduleSettings  # with its warm-up in steps
    validate_every: int
    log_every: int

    @classmethod
    def of(
        cls,
        given: Settings,
        task: type[Task],
        data: PreparedFolder,
        architecture: Architecture,
        mix: Sequence[Mixed] = (),
        *,
        steps_a_minute: float | None = None,
        open_ended: bool = False,
    ) -> "Recipe":
        """With `open_ended`, a user's own Trainer decides the length, so nothing follows it."""
        pretrained = given.init is not None
        max_steps, epochs = given.trainer.max_steps, given.trainer.max_epochs
        # A number of steps is meant for some batch, so the batch follows only a length in epochs.
        suggestion = task.suggest(data, architecture, pretrained, None if max_steps else epochs)
        folders = [data, *(each.folder for each in mix)]
        batch_tokens = _batch_tokens(folders, given.batch_tokens, suggestion.batch_tokens)
        steps_per_epoch = math.ceil(data.train.token_count / own_tokens(batch_tokens, mix))
        if given.minutes and steps_a_minute:
            max_steps = min(max_steps or math.inf, max(1, round(given.minutes * steps_a_minute)))
        if max_steps is None:
            epochs = epochs or suggestion.epochs
        steps = math.ceil(min(max_steps or math.inf, (epochs or math.inf) * steps_per_epoch))
        if not open_ended:
            suggestion = task.suggest(data, architecture, pretrained, steps / steps_per_epoch)
        if given.dropout is not None:  # who sets it has chosen the regularisers
            suggestion = suggestion._replace(
                task=dict.fromkeys(suggestion.task, 0.0), decay_epochs=None
            )
        steps_for_all = sum(each.train.token_count for each in folders) / batch_tokens
        optimizer = _with_orthogonalisation(
            given.optimizer, architecture.config, batch_tokens, pretrained
        )
        return cls(
            architecture=architecture.changed(dropout=_first(given.dropout, suggestion.dropout)),
            task=_task_settings(given, suggestion),
            batch_tokens=batch_tokens,
            shuffle=given.shuffle or _shuffle(folders),
            steps=steps,
            steps_a_minute=steps_a_minute,
            epochs=epochs,
            optimizer=_optimizer(optimizer, suggestion, steps_for_all, open_ended),
            schedule=replace(given.schedule, warmup=given.schedule.warmup_steps(steps)),
            validate_every=validation_interval(given, steps, steps_per_epoch),
            log_every=given.log_every or min(50, math.ceil(steps / 50)),
        )

    def lr_at(self, step: int) -> float:
        assert self.optimizer.lr is not None
        return self.optimizer.lr * lr_factor(self.schedule, step, self.steps)

    def steps_as_fast_as(self, other: "Recipe") -> bool:
        ours, theirs = (
            (each.batch_tokens, *map(bool, (each.architecture.config.dropout, *each.task.values())))
            for each in (self, other)
        )
        return ours == theirs


def filled_in(given: Settings, recipe: Recipe, placement: Placement) -> dict[str, Any]:
    """The content of config.yaml."""
    values = as_dict(given)
    values["optimizer"] = as_dict(recipe.optimizer)
    values["schedule"] |= {"warmup": recipe.schedule.warmup}
    values["trainer"] |= {"max_steps": recipe.steps, "max_epochs": recipe.epochs}
    values["trainer"] |= {"accelerator": placement.accelerator, "precision": placement.precision}
    return values | {
        "model": recipe.architecture.as_dict(),
        "task": recipe.task,
        "batch_tokens": recipe.batch_tokens,
        "shuffle": recipe.shuffle,
        "validate_every": recipe.validate_every,
        "log_every": recipe.log_every,
        "workers": placement.workers,
        "micro_batch_tokens": placement.micro_batch_tokens,
        "compile": placement.compiled,
        "cuda_graphs": placement.recorded and given.cuda_graphs,  # a null still has to be safe
    }


def validation_interval(given: Settings, steps: int, steps_per_epoch: int) -> int:
    between = math.ceil(steps / steps_per_epoch / VALIDATIONS) * steps_per_epoch
    replays = given.cuda_graphs and given.init is None and given.patience is None
    fewest = FEWEST_RECORDED_STEPS if replays else FEWEST_STEPS_UNVALIDATED
    return given.validate_every or min(max(between, fewest), MOST_STEPS_UNVALIDATED)


def _task_settings(given: Settings, suggestion: Suggestion) -> dict[str, Any]:
    return given.task | {key: _first(given.task.get(key), x) for key, x in suggestion.task.items()}


def _with_orthogonalisation(
    given: OptimizerSettings, network: NetworkConfig, batch_tokens: int, pretrained: bool
) -> OptimizerSettings:
    """Its cost does not fall with the batch, so a small one gets the cheaper ways."""
    iterations: Literal[3, 5] = 5
    block = 0
    if not pretrained and batch_tokens <= SMALL_BATCH * network.width:
        iterations = 3
        is_transformer = isinstance(network, TransformerConfig | BertConfig)
        is_wide = is_transformer and network.width >= NARROWEST_IN_STRIPS
        if is_wide and batch_tokens <= TINY_BATCH * network.width:
            block = STRIP
    return replace(
        given, iterations=given.iterations or iterations, block=_first(given.block, block)
    )


def _optimizer(
    given: OptimizerSettings, suggestion: Suggestion, steps_per_epoch: float, open_ended: bool
) -> OptimizerSettings:
    lr, momentum = suggestion.lr, MUON_MOMENTUM if given.name == "muon" else 0.0
    weight_decay = suggestion.weight_decay
    if given.name == "muon" and not open_ended:
        lr, momentum = round(lr * suggestion.muon_factor, 12), suggestion.muon_momentum
        if suggestion.decay_epochs:  # a step shrinks a weight by the rate times the decay
            needed = 1 / ((given.lr or lr) * steps_per_epoch * suggestion.decay_epochs)
            weight_decay = min(max(weight_decay, round(needed, 1)), MOST_WEIGHT_DECAY)
    return replace(
        given,
        lr=_first(given.lr, lr),
        weight_decay=_first(given.weight_decay, weight_decay),
        momentum=_first(given.momentum, momentum),
    )


def _shuffle(folders: list[PreparedFolder]) -> Shuffle:
    return "runs" if any(exceeds_a_block(each.train.lengths) for each in folders) else "records"


def _batch_tokens(folders: list[PreparedFolder], given: int | None, suggested: int) -> int:
    """A step must have room for the longest record."""
    longest, path = max((int(each.train.lengths.max()), each.path) for each in folders)
    batch_tokens = given or max(suggested, longest)
    if batch_tokens < longest:
        raise InputError(
            f"batch_tokens={batch_tokens} is less than the longest record of "
            f"{path}, which has {longest:,} tokens. It counts tokens, not sentences."
        )
    return batch_tokens


def _first(given: T | None, suggested: T) -> T:
    return suggested if given is None else given
