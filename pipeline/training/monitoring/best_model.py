"""Keeping the best model, and stopping when no better one comes."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from heedful.pipeline.interchange.folder import save_model
from heedful.pipeline.reports.score_names import is_loss
from heedful.pipeline.tasks.base import Task
from heedful.pipeline.training.devices.sharding import whole
from heedful.pipeline.training.step.averaging import WeightAverage

log = logging.getLogger(__name__)


class BestModel:
    """Without validation data, the latest model counts as the best."""

    def __init__(self, task: Task, path: Path, monitor: str, patience: int | None) -> None:
        self.task, self.path, self.monitor, self.patience = task, path, monitor, patience
        self.merit: list[float] = [-math.inf]
        self.best_step = 0
        self._unsaved: Callable[[], None] | None = None

    def start_from(self, scores: dict[str, float]) -> None:
        """Let step 0 be the best so far. Every rank must still hold the whole weights."""
        if not all(map(math.isfinite, merit := self._merit(scores))):
            return
        self.merit = merit
        if self.task.global_rank == 0:
            weights = self.task.network.state_dict()
            weights = {name: each.to("cpu", copy=True) for name, each in weights.items()}
            self._unsaved = partial(save_model, replace(self.task.model), self.path, weights)

    def save_step_zero(self) -> None:
        """With the first checkpoint, so that a run which fails before that leaves no model."""
        if self._unsaved is not None:
            self._unsaved()
            self._unsaved = None

    def consider(self, trainer: Trainer, scores: dict[str, float], average: WeightAverage) -> None:
        step = trainer.global_step
        merit: list[float] = self._merit(scores) if scores else [step]
        if merit > self.merit or self.merit == [-math.inf]:
            self.merit, self.best_step, self._unsaved = merit, step, None
            with average.applied():
                weights = whole(self.task.network.state_dict())
                if trainer.is_global_zero:
                    save_model(self.task.model, self.path, weights)
        elif self.patience is not None and step - self.best_step >= self.patience:
            log.info(f"Stopping early: no better {self.monitor} since step {self.best_step:,}.")
            trainer.should_stop = True

    def state_dict(self) -> dict[str, Any]:
        return {"merit": self.merit, "best_step": self.best_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.merit, self.best_step = state_dict["merit"], state_dict["best_step"]

    def _merit(self, scores: dict[str, float]) -> list[float]:
        """The loss settles a tie, as between two models with a BLEU of 0."""
        sign = -1 if is_loss(self.monitor) else 1
        return [sign * scores[self.monitor], -scores.get("loss", 0.0)]
