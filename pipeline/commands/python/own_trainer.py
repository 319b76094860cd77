"""A task and its data for the user's own Lightning Trainer."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningDataModule
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch.optim.lr_scheduler import LambdaLR

from heedful.pipeline.commands.hydra.presets import default_settings, read_preset, task_class
from heedful.pipeline.networks.own import with_target_imported
from heedful.pipeline.schema import checked
from heedful.pipeline.tasks.base import Task
from heedful.pipeline.training.build import RunBuilder
from heedful.pipeline.training.choices import presets_for
from heedful.pipeline.training.data.loaders import EpochData
from heedful.pipeline.training.recipe import Recipe
from heedful.pipeline.training.settings import Settings
from heedful.pipeline.training.step.optimizers import build_optimizer, lr_factor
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
    task_type: type[Task] = task_class("task", prepared.task)
    defaults = default_settings(prepared.task)
    if model is None:
        init = init or prepared.checkpoint
        model = {} if init else [defaults["model"], *presets_for(task_type, prepared)][-1]
    preset = with_target_imported(read_preset("model", model) if isinstance(model, str) else model)
    values: dict[str, Any] = {group: defaults[group] for group in ("optimizer", "schedule")}
    values["optimizer"]["lr"] = lr
    values["model"] = preset if dropout is None else preset | {"dropout": dropout}
    values |= {"data": str(data), "out": "", "init": init and str(init)}
    settings = checked(Settings, values | {"seed": seed, "batch_tokens": batch_tokens})

    builder = RunBuilder(settings, task_type, prepared)
    builder.load_init()
    recipe = builder.recipe(open_ended=True)
    task = builder.task(recipe)
    task.train_with(partial(_scheduled_optimizer, settings, recipe, task))
    if init is None:
        task.start_embeddings(prepared)
    return task, EpochData(builder.corpus(task, recipe))


def _scheduled_optimizer(
    settings: Settings, recipe: Recipe, task: Task
) -> OptimizerLRSchedulerConfig:
    # Not fused, because Lightning refuses to clip for a fused optimizer.
    optimizer = build_optimizer(task.network, recipe.optimizer, fused=False)
    steps, schedule = int(task.trainer.estimated_stepping_batches), settings.schedule
    if steps < 0:  # a run with no end
        schedule, steps = replace(schedule, name="constant"), 1_000
    schedule = replace(schedule, warmup=schedule.warmup_steps(steps))
    # The scheduler also steps after the last update, where the warm-up may be all of the run.
    scheduler = LambdaLR(optimizer, lambda step: lr_factor(schedule, min(step, steps - 1), steps))
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
