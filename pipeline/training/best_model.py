"""Keeping the best model, and stopping when no better one comes."""

import logging
import math
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from heedful.pipeline.interchange.folder import save_model
from heedful.pipeline.tasks.base import Task
from heedful.pipeline.training.averaging import WeightAveraging
from heedful.pipeline.training.sharding import whole

log = logging.getLogger(__name__)


class BestModel(Callback):
    """Without validation data, the latest model counts as the best."""

    state_key = "Selection"  # in stored checkpoints, whatever the class is called

    def __init__(
        self, task: Task, path: Path, averaging: WeightAveraging, monitor: str, patience: int | None
    ) -> None:
        self.monitor = monitor
        self.task, self.path, self.averaging, self.patience = task, path, averaging, patience
        self.merit: list[float] = [-math.inf]
        self.best_step = 0

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        step, scores, monitor = trainer.global_step, self.task.scores, self.monitor
        merit: list[float] = [step]
        if scores:  # the loss settles a tie, as between two models with a BLEU of 0
            sign = -1 if monitor.endswith("loss") else 1
            merit = [sign * scores[monitor], -scores.get("loss", 0.0)]
        if merit > self.merit or not self.best_step:
            self.merit, self.best_step = merit, step
            with self.averaging.applied():
                weights = whole(self.task.network.state_dict())
                if trainer.is_global_zero:
                    save_model(self.task.model, self.path, weights)
        elif self.patience is not None and step - self.best_step >= self.patience:
            log.info(f"Stopping early: no better {monitor} since step {self.best_step:,}.")
            trainer.should_stop = True

    def state_dict(self) -> dict[str, Any]:
        return {"merit": self.merit, "best_step": self.best_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.merit, self.best_step = state_dict["merit"], state_dict["best_step"]
