"""Lightning's Trainer as a run needs it, and its failures in words that say what to do."""

import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger

from heedful.pipeline.ops.graphs import ReplayDiffers
from heedful.pipeline.training.data.loaders import RunData
from heedful.pipeline.training.devices.placement import Placement
from heedful.pipeline.training.devices.ranks import RestartableDDP, SlurmRanks
from heedful.pipeline.training.devices.sharding import ShardedStrategy
from heedful.pipeline.training.interrupted import Interrupted
from heedful.pipeline.training.monitoring.metrics_log import Diverged
from heedful.pipeline.training.saving.checkpoints import SafeCheckpointIO
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.utils.log_levels import at_log_level

_ADVICE_THAT_DOES_NOT_APPLY = (
    ".*does not have many workers",
    "This DataLoader will create",
    ".*LeafSpec",
    "The `srun` command is available",
    ".*constructed with capturable=True",
    "Be aware that when using `ckpt_path`",  # callbacks may change, and ours have several keys
    ".*smaller than the logging interval",
    ".*GPU available but not used",
    "FSDP2-wrapped module .* returned a view",  # the losses, which nothing changes in place
)
OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory", re.IGNORECASE)
_RANK_LOST = re.compile(
    "Connection (closed|reset) by peer|Broken pipe|remote process exited|ncclRemoteError"
)


def build_trainer(
    settings: Settings,
    placement: Placement,
    data: RunData,
    callbacks: list[Callback],
    loggers: list[Logger],
    *,
    validate: bool,
) -> Trainer:
    launch = placement.launch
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
        "devices": launch.devices,
        "num_nodes": launch.nodes,
        "max_steps": data.steps,
    } | settings.trainer.others
    plugins: list[Any] = [SafeCheckpointIO()]
    if launch.slurm:
        plugins.append(SlurmRanks(launch.slurm))
    elif launch.alone and settings.trainer.strategy == "auto":
        plugins.append(LightningEnvironment())  # to look for a cluster, Lightning would start MPI
    devices = None
    if launch.slurm and launch.slurm.own_gpu:
        devices, arguments["devices"] = [torch.device("cuda", 0)] * launch.devices, 1
    if settings.trainer.strategy == "fsdp":
        arguments["strategy"] = ShardedStrategy(parallel_devices=devices)
    elif settings.trainer.strategy == "ddp" or not launch.alone:
        arguments["strategy"] = RestartableDDP(parallel_devices=devices)
    try:
        return Trainer(**arguments, callbacks=callbacks, logger=loggers, plugins=plugins)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"The trainer settings do not work here: {error}") from error


@contextmanager
def quiet_lightning() -> Iterator[None]:
    quiet = at_log_level(logging.WARNING, "pytorch_lightning", "lightning_fabric")
    with quiet, warnings.catch_warnings():
        for message in _ADVICE_THAT_DOES_NOT_APPLY:
            warnings.filterwarnings("ignore", message)
        yield


def fit(
    trainer: Trainer, task: LightningModule, data: RunData, folder: Path, resume_from: Path | None
) -> None:
    try:
        with _explaining_failures(data, folder):
            trainer.fit(task, datamodule=data, ckpt_path=resume_from, weights_only=True)
    except BaseException as error:
        is_signal = isinstance(error, Interrupted) and error.status > 128
        on_all_ranks = is_signal or isinstance(error, Diverged)
        if isinstance(trainer.strategy, RestartableDDP) and not on_all_ranks:
            trainer.strategy.exit_without_the_others(_status_of(error))
        raise
    finally:
        data.close()


def _status_of(error: BaseException) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return error.code
    return 2 if isinstance(error, InputError | OSError) else 1


@contextmanager
def _explaining_failures(data: RunData, folder: Path) -> Iterator[None]:
    try:
        yield
    except ReplayDiffers as error:
        raise InputError(
            f"{error} Run the command again with cuda_graphs=false: it goes on from the last "
            "checkpoint. `heedful check` may name the cause."
        ) from error
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error)):
            raise InputError(
                "Out of memory. Run the command again with "
                f"micro_batch_tokens={data.micro_batch_tokens // 2}: it goes on from the last "
                "checkpoint, and the steps stay the same."
            ) from error
        if _RANK_LOST.search(str(error)):
            raise Interrupted("Another rank has ended.", 1) from error
        raise
    except FileNotFoundError as error:
        if folder.absolute() not in Path(os.fsdecode(error.filename or "")).absolute().parents:
            raise
        raise InputError(
            f"{folder} was moved or deleted during the run. Give its new place as out= to go on "
            "from its last checkpoint."
        ) from error
