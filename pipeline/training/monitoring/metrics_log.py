"""The history of a run: its losses, scores and speed, for metrics.csv and the loggers."""

import csv
import io
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from heedful.pipeline.training.data.loaders import RunData, StepBatch
from heedful.pipeline.training.devices.sharding import whole
from heedful.pipeline.training.monitoring.progress import Progress
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.writing import write_text

WARM_UP_STEPS = 3  # of each start, left out of the speed
SECONDS_BETWEEN_WRITES = 2  # of metrics.csv; one can take longer than the steps between two rows

Row = dict[str, float]


class Diverged(InputError):
    """All ranks find it at the same step."""


class MetricsLog(Callback):
    """All rows live in the checkpoint, so the file is unbroken however often the run was."""

    state_key = "Recording"  # in stored checkpoints

    def __init__(
        self, data: RunData, path: Path, log_every: int, scores: Callable[[], dict[str, float]]
    ) -> None:
        """`scores` gives those of the latest validation."""
        self.data, self.path, self.log_every, self.scores = data, path, log_every, scores
        self.progress = Progress(data.steps)
        self.rows: list[Row] = []
        self.seconds = 0.0  # with validation and saving
        self._timed = [0.0, 0.0]  # tokens and seconds of the steps alone
        self._losses: list[float] = []  # of each step since the last row, over all ranks
        self._shares: list[Tensor] = []  # this rank's, of later steps: they stay on the device
        self._step = self._first_step = 0
        self._clock = self._written_at = 0.0

    @property
    def tokens_per_second(self) -> float:
        tokens, seconds = self._timed
        return tokens / seconds if seconds else 0.0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = self._first_step = trainer.global_step
        self._clock = time.perf_counter()
        if trainer.is_global_zero:
            self.progress.start(self._step)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.progress.stop()

    on_exception = on_train_end

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._lap()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: StepBatch, _: int
    ) -> None:
        self._shares.append(outputs["loss"])
        self._step = trainer.global_step
        self.progress.advance_to(self._step)
        if trainer.is_last_batch or self._step % self.log_every == 0:
            self.pool_losses(trainer)
        seconds = self._lap()
        if self._step - self._first_step > WARM_UP_STEPS or self.data.steps <= WARM_UP_STEPS:
            self._timed = [self._timed[0] + batch.tokens, self._timed[1] + seconds]
        if self._step % self.log_every == 0 and not trainer.is_last_batch:
            self._add_row(trainer, {})
            if self._clock - self._written_at > SECONDS_BETWEEN_WRITES:
                self.write(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._lap()
        self._add_row(trainer, {f"valid_{key}": value for key, value in self.scores().items()})

    def write(self, trainer: Trainer) -> None:
        self._written_at = self._clock
        if trainer.is_global_zero and self.rows:
            write_text(self.path, _as_csv(self.rows))
            for logger in trainer.loggers:
                logger.save()

    def pool_losses(self, trainer: Trainer) -> None:
        """Pool the losses that wait on the device, and end a run that has diverged."""
        if not self._shares:
            return
        pooled = trainer.strategy.reduce(torch.stack(self._shares), reduce_op="sum")
        self._losses += pooled.tolist()
        self._shares = []
        failed = [i for i, loss in enumerate(self._losses) if not math.isfinite(loss)]
        norm = torch.nn.utils.get_total_norm(trainer.lightning_module.parameters())
        sound = whole(norm).isfinite()
        # With fp16 the scaler skips a bad step, so the weights may be sound and the loss not.
        if not sound or len(failed) == len(self._losses) >= self.log_every:
            step = self._step - len(self._losses) + 1 + failed[0] if failed else self._step
            raise Diverged(
                f"Training diverged: the loss or the weights are not finite from step {step:,} on. "
                "Nothing was saved since then. Train anew with a lower optimizer.lr, a longer "
                "schedule.warmup, or trainer.precision=32-true."
            )

    def state_dict(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "seconds": self.seconds,
            "timed": self._timed,
            "losses": self._losses,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows, self.seconds = state_dict["rows"], state_dict["seconds"]
        self._timed, self._losses = state_dict["timed"], state_dict["losses"]

    def _lap(self) -> float:
        earlier, self._clock = self._clock, time.perf_counter()
        self.seconds += self._clock - earlier
        return self._clock - earlier

    def _add_row(self, trainer: Trainer, scores: Row) -> None:
        finite = [loss for loss in self._losses if math.isfinite(loss)]
        self._losses = []
        figures = {
            "epoch": self._step / self.data.plan.steps_per_epoch,
            "lr": float(trainer.optimizers[0].param_groups[0]["lr"]),
            "train_loss": sum(finite) / len(finite) if finite else math.nan,
            "tokens_per_second": self.tokens_per_second,
            "seconds": self.seconds,
            **scores,
        }
        self.rows.append({"step": self._step} | {k: float(f"{v:.6g}") for k, v in figures.items()})
        if trainer.is_global_zero:
            for logger in trainer.loggers:
                logger.log_metrics(figures, self._step)
            self.progress.show(self.rows[-1])


def _as_csv(rows: list[Row]) -> str:
    text = io.StringIO()
    columns = list({column: None for row in rows for column in row})
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
