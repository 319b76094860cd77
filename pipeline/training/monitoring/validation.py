"""What a run does with its validation data: at step 0, and after each interval of steps."""

import logging
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from heedful.pipeline.schema import Precision
from heedful.pipeline.tasks.base import Examples, Scores, Task, numbers_among
from heedful.pipeline.training.data.loaders import RunData
from heedful.pipeline.training.monitoring.best_model import BestModel
from heedful.pipeline.training.monitoring.samples import SampleLog
from heedful.pipeline.training.step.averaging import WeightAverage
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.reporting.blocks import spread
from heedful.preprocessing.utils.termination import cleaning_up_on_termination

log = logging.getLogger(__name__)

FINAL: Precision = "32-true"  # of the scores in metrics.json
INIT_KEY, SAMPLES_KEY = "Init", "Samples"  # among a stored checkpoint's callbacks
_PROBES = (4, 256)  # records; some scores exist only where a kind of record does


def require_score(task: Task, valid: Examples, name: str) -> None:
    """A few records show which scores the task gives for this data."""
    for count in _PROBES:
        batches = [spread(len(valid.split), count)]
        results = task.score(valid.eval_batch, batches, precision=FINAL, final=False)
        if name in (names := numbers_among(task.metrics(results))):
            return
    raise InputError(f"monitor={name} is no score of this data. Choose from: {', '.join(names)}.")


class Validation(Callback):
    """Lightning's loop has the task score `data=`. All else is here."""

    state_key = "Selection"  # in stored checkpoints

    def __init__(
        self,
        task: Task,
        data: RunData,
        precision: Precision,
        average: WeightAverage,
        best: BestModel,
        *,
        scores_step_zero: bool,
        step_zero_competes: bool,
        branches: bool = False,
    ) -> None:
        """A run that `branches` off another lacks that one's best model, and finds its own."""
        self.task, self.data, self.precision, self.branches = task, data, precision, branches
        self.average, self.best, self.samples = average, best, SampleLog()
        self.scores_step_zero, self.step_zero_competes = scores_step_zero, step_zero_competes
        self.scores: dict[str, float] = {}  # the latest, with `mix.NAME.SCORE`
        self.init_scores: Scores = {}

    @cleaning_up_on_termination()
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Scores step 0 as the best model will be scored, before the strategy shards it."""
        if not (self.scores_step_zero and trainer.limit_val_batches and self.data.valid):
            return
        self.task.to(trainer.strategy.root_device)
        # To compete, it is also scored as the validations are. The later calibration is kept.
        competing = self._scored(self.data.valid, final=False) if self.step_zero_competes else {}
        self.init_scores = self._scored(self.data.valid, final=True)
        if mixed := self.data.mixed_valid.items():
            self.init_scores["mix"] = {name: self._scored(each, final=True) for name, each in mixed}
        shown = numbers_among(competing or self.init_scores)
        if self.step_zero_competes:
            self.best.start_from(shown)
        log.info(f"Step 0: validation {', '.join(f'{k} {v:.2f}' for k, v in shown.items())}")

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.average.swap()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.scores = dict(self.task.scores)
        for name, valid in self.data.mixed_valid.items():
            scores = numbers_among(self._scored(valid, final=False))
            self.scores |= {f"mix.{name}.{key}": value for key, value in scores.items()}
        self.average.swap()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.samples.add(trainer, self.task.samples)
        self.best.consider(trainer, self.scores, self.average)

    def state_dict(self) -> dict[str, Any]:
        return self.best.state_dict() | {"step_zero_competes": self.step_zero_competes}

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self.best.save_step_zero()
        if self.init_scores:
            checkpoint["callbacks"][INIT_KEY] = self.init_scores
        if self.samples.steps:
            checkpoint["callbacks"][SAMPLES_KEY] = {"steps": self.samples.steps}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        states = checkpoint["callbacks"]
        if not self.branches:
            self.best.load_state_dict(states[self.state_key])
        self.step_zero_competes = states[self.state_key]["step_zero_competes"] and not self.branches
        self.init_scores = states.get(INIT_KEY, {})
        self.samples.steps = states.get(SAMPLES_KEY, {}).get("steps", {})

    def _scored(self, examples: Examples, *, final: bool) -> Scores:
        results = self.task.score(
            examples.eval_batch,
            examples.eval_batches(self.task.model.device),
            precision=FINAL if final else self.precision,
            final=final,
            on_all_ranks=True,
        )
        if examples is self.data.valid:
            self.task.calibrate(results)
        return self.task.metrics(results)
