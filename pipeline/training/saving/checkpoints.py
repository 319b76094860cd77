"""A checkpoint: what it holds, how it is written, and when."""

import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.io import CheckpointIO

from heedful.pipeline.training.interrupted import STOP_SIGNALS, Interrupted
from heedful.pipeline.training.lightning_internals import (
    set_global_step,
    take_over_sigterm,
)
from heedful.pipeline.training.monitoring.metrics_log import MetricsLog
from heedful.pipeline.training.saving.upgrade import upgraded
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.writing import replacing

FORMAT_VERSION = 1
KEPT = "step-{}.ckpt"
SECONDS_BETWEEN_SAVES = 600  # unless checkpoint_every says otherwise


def read_checkpoint(path: Path, *, lazily: bool = False) -> dict[str, Any]:
    try:
        checkpoint = dict(torch.load(path, "cpu", weights_only=True, mmap=lazily))
        version = checkpoint["run"]["format_version"]
    except Exception as error:  # torch raises a dozen kinds, by where the damage lies
        raise InputError(
            f"The checkpoint {path} is damaged ({type(error).__name__}). Restore it from a copy, "
            "or go on from the best weights with init= and a new out=."
        ) from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this heedful reads up to version "
            f"{FORMAT_VERSION}. Upgrade heedful."
        )
    return upgraded(checkpoint)


class SafeCheckpointIO(CheckpointIO):
    """A kill at any moment leaves the previous checkpoint, and loading runs no code."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        earlier = sys.exception()  # one that the caller is handling is no cause of ours
        with replacing(Path(path)) as partial, partial.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # a failed write hides behind torch's attempt to close
                if error.__context__ and error.__context__ is not earlier:
                    raise error.__context__ from None
                raise

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Checkpointing(Callback):
    """Saves after each validation, at intervals, and before it lets a signal end the run."""

    def __init__(
        self, path: Path, settings: Settings, run: dict[str, Any], metrics_log: MetricsLog
    ) -> None:
        self.path, self.run, self.metrics_log = path, run, metrics_log
        self.every, self.keep_every = settings.checkpoint_every, settings.keep_every
        self._signal = 0
        self._saved_at = time.monotonic()
        self._hosts: Any = None
        self._agreeing: tuple[torch.Tensor, Any] | None = None
        self._handlers: dict[int, Any] = {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.world_size > 1:  # over gloo, so that agreeing never waits for a GPU
            self._hosts = dist.new_group(backend="gloo")
        if threading.current_thread() is threading.main_thread():
            # Lightning's own handlers exit with 0, or hang when one rank alone gets the signal.
            for number in STOP_SIGNALS:
                if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                    self._handlers[number] = signal.signal(number, self._note_signal)
        if take_over_sigterm(trainer):  # it came just before that
            self._signal = signal.SIGTERM

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # After an interval's last step the save waits for validation, which a resume would skip.
        if not trainer.is_last_batch:
            overdue = time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES
            planned = self.every is not None and trainer.global_step % self.every == 0
            self._save_if(trainer, planned, overdue and not self.every)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save_if(trainer, planned=True)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """After a stop, Lightning does this last, so a second signal changes no exit status."""
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # The step alone fixes the data, and Lightning's counters would tie us to one batch layout.
        del checkpoint["loops"]
        ended = trainer.should_stop or trainer.global_step >= trainer.max_steps
        checkpoint["run"] = {"format_version": FORMAT_VERSION, "ended": ended, **self.run}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        set_global_step(trainer, checkpoint["global_step"])

    def _note_signal(self, number: int, frame: object) -> None:
        self._signal = number

    def _agreed(self, overdue: bool, at_once: bool) -> torch.Tensor:
        """Any rank's signal, and whether any is overdue. Unless `at_once`, as of the last step."""
        flags = torch.tensor([self._signal, overdue])
        if self._hosts is None:
            return flags
        earlier, self._agreeing = self._agreeing, None
        if earlier is not None:
            earlier[1].wait()
        if at_once or (earlier is not None and earlier[0].any()):
            dist.all_reduce(flags, dist.ReduceOp.MAX, self._hosts)
            return flags
        self._agreeing = (
            flags,
            dist.all_reduce(flags, dist.ReduceOp.MAX, self._hosts, async_op=True),
        )
        return torch.zeros_like(flags)

    def _save_if(self, trainer: Trainer, planned: bool, overdue: bool = False) -> None:
        kept = self.keep_every is not None and trainer.global_step % self.keep_every == 0
        flags = self._agreed(overdue, at_once=planned or kept)
        if planned or kept or flags.any():
            self.metrics_log.pool_losses(trainer)
            self.metrics_log.write(trainer)
            if kept:
                trainer.save_checkpoint(self.path.with_name(KEPT.format(trainer.global_step)))
            trainer.save_checkpoint(self.path)
            self._saved_at = time.monotonic()
        if flags[0]:
            status = 128 + int(flags[0])
            raise Interrupted(f"Stopped and saved at step {trainer.global_step:,}.", status)
