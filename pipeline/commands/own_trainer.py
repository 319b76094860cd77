"""A task and its data for the user's own Lightning Trainer. The presets are read without Hydra."""

import copy
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from pytorch_lightning import LightningDataModule
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from heedful.pipeline.commands.presets import default_preset, read_preset, read_task
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.interchange.own_networks import with_target_imported
from heedful.pipeline.tasks.base import Task
from heedful.pipeline.training.data import Passes
from heedful.pipeline.training.defaults import batch_tokens_for
from heedful.pipeline.training.optimizers import build_optimizer, rate_share
from heedful.pipeline.training.plan import Plan
from heedful.pipeline.training.settings import OptimizerSettings, ScheduleSettings
from heedful.preprocessing.storage.prepared import PreparedFolder


def lightning_modules(
    data: str | Path,
    *,
    model: str | Mapping[str, Any] | None = None,
    init: str | Path | None = None,
    batch_tokens: int | None = None,
    lr: float | None = None,
    dropout: float | None = None,
    seed: int = 0,
) -> tuple[Task, LightningDataModule]:
    """The LightningModule and LightningDataModule for a prepared folder.

    `model` is a preset's name, or the settings that its file would hold.
    """
    prepared = PreparedFolder.open(data)
    task_type: type[Task] = resolve_name(read_task(prepared.task)["task"]["_target_"])
    if model is None:
        model = default_preset("model", prepared.task) if init is None else {}
    preset = with_target_imported(
        read_preset("model", model) if isinstance(model, str) else {**model}
    )
    start = None if init is None else load_model(init)
    if dropout is None:
        dropout = preset.get("dropout")
    architecture = task_type.architecture_for(prepared, preset, start)

    suggested = task_type.suggest(prepared, architecture, start is not None, None)
    architecture = architecture | {"dropout": suggested.dropout if dropout is None else dropout}
    batch_tokens = batch_tokens_for(prepared, batch_tokens, suggested.batch_tokens)
    optimizer = OptimizerSettings(
        **read_preset("optimizer", default_preset("optimizer", prepared.task))
    )
    optimizer.lr, optimizer.weight_decay = (
        suggested.lr if lr is None else lr,
        suggested.weight_decay,
    )

    torch.manual_seed(seed)
    task = task_type(task_type.new_model(prepared, architecture, start))
    schedule = ScheduleSettings(
        **read_preset("schedule", default_preset("schedule", prepared.task))
    )
    task.make_optimizer = partial(_scheduled, task, optimizer, schedule)
    task.logs_itself = True
    return task, Passes(
        train=task.examples(prepared, prepared.train, seed),
        valid=None if prepared.valid is None else task.examples(prepared, prepared.valid, seed),
        plan=Plan(prepared.train.lengths, batch_tokens, seed),
    )


def _scheduled(
    task: Task, settings: OptimizerSettings, schedule: ScheduleSettings, network: nn.Module
) -> OptimizerLRSchedulerConfig:
    # Not fused, because Lightning refuses to clip for a fused optimizer.
    optimizer = build_optimizer(network, settings, fused=False)
    steps, schedule = int(task.trainer.estimated_stepping_batches), copy.copy(schedule)
    if steps < 0:  # a run with no end
        schedule.name, steps = "constant", 1_000
    schedule.warmup = schedule.warmup_steps(steps)
    # The scheduler also steps after the last update, where the warm-up may be all of the run.
    scheduler = LambdaLR(optimizer, lambda step: rate_share(schedule, min(step, steps - 1), steps))
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
