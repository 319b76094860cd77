"""Lightning's Trainer as a run needs it, and its failures in words that say what to do."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger

from heedful.pipeline.training.checkpoints import SafeCheckpointIO
from heedful.pipeline.training.interrupted import Interrupted
from heedful.pipeline.training.ranks import RestartableDDP
from heedful.pipeline.training.recipe import Placement, Recipe
from heedful.pipeline.training.settings import Settings
from heedful.pipeline.training.sharding import ShardedStrategy
from heedful.preprocessing.errors import InputError

_ADVICE_THAT_DOES_NOT_APPLY = (
    ".*does not have many workers",
    ".*LeafSpec",
    "`broadcast_buffers` is deprecated",  # its successor is newer than our oldest torch
    ".*smaller than the logging interval",
    ".*GPU available but not used",
    "FSDP2-wrapped module .* returned a view",  # the losses, which nothing changes in place
)
_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory", re.IGNORECASE)
_RANK_LOST = re.compile("Connection (closed|reset) by peer|Broken pipe")


def build_trainer(
    settings: Settings,
    recipe: Recipe,
    placement: Placement,
    callbacks: list[Callback],
    loggers: list[Logger],
    validate: bool,
) -> Trainer:
    arguments: dict[str, Any] = {
        "max_epochs": -1,
        "reload_dataloaders_every_n_epochs": 1,
        "use_distributed_sampler": False,
        "num_sanity_val_steps": 0,
        "limit_val_batches": None if validate else 0,
        "inference_mode": False,
        "enable_checkpointing": any(hasattr(each, "best_model_path") for each in callbacks),
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "default_root_dir": settings.out,
        "accelerator": placement.accelerator,
        "precision": placement.precision,
        "devices": settings.trainer.devices,
        "num_nodes": settings.trainer.num_nodes,
        "strategy": settings.trainer.strategy,
        "max_steps": recipe.steps,
    } | settings.trainer.others
    several_gpus = arguments["accelerator"] == "cuda" and torch.cuda.device_count() > 1
    alone = arguments["devices"] == 1 or (arguments["devices"] == "auto" and not several_gpus)
    if arguments["strategy"] == "auto" and not (alone and arguments["num_nodes"] == 1):
        arguments["strategy"] = "ddp"
    if arguments["strategy"] == "ddp":
        arguments["strategy"] = RestartableDDP()
    elif arguments["strategy"] == "fsdp":
        arguments["strategy"] = ShardedStrategy()
    try:
        return Trainer(
            **arguments, callbacks=callbacks, logger=loggers, plugins=[SafeCheckpointIO()]
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"The trainer settings do not work here: {error}") from error


@contextmanager
def quiet_lightning() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def explaining_failures(recipe: Recipe, placement: Placement) -> Iterator[None]:
    with warnings.catch_warnings():
        for message in _ADVICE_THAT_DOES_NOT_APPLY:
            warnings.filterwarnings("ignore", message)
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
                used = min(placement.micro_batch_tokens, recipe.batch_tokens)
                raise InputError(
                    f"Out of memory. Run the command again with micro_batch_tokens={used // 2}: "
                    "it goes on from the last checkpoint, and the steps stay the same."
                ) from error
            if _RANK_LOST.search(str(error)):
                raise Interrupted("Another rank has ended.", 1) from error
            raise
