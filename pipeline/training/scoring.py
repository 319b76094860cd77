"""Scoring validation records besides Lightning's own loop: at step 0, and of mixed folders."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from heedful.pipeline.ops.hardware import evaluating
from heedful.pipeline.ops.packed import Ints, to_device
from heedful.pipeline.ops.threads import fit_threads
from heedful.pipeline.reports.blocks import spread
from heedful.pipeline.schema import Precision
from heedful.pipeline.tasks.base import Examples, Scores, Task, eval_batches, numbers_among
from heedful.pipeline.training.best_model import BestModel
from heedful.pipeline.training.data import RunData
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.utils.termination import cleaning_up_on_termination

log = logging.getLogger(__name__)

FINAL: Precision = "32-true"  # of the scores in metrics.json
_PROBES = (4, 256)  # records; some scores exist only where a kind of record does


def results_of(
    task: Task, examples: Examples, indices: Ints, precision: Precision, *, final: bool
) -> list[Any]:
    fit_threads()
    device = task.model.device
    with _in_evaluation(task), torch.no_grad(), evaluating(device, precision):
        return task.eval_step(to_device(examples.eval_batch(indices), device), final)


def require_score(task: Task, valid: Examples, name: str) -> None:
    """A few records show which scores the task gives for this data."""
    for count in _PROBES:
        results = results_of(task, valid, spread(len(valid.split), count), FINAL, final=False)
        if name in (names := numbers_among(task.metrics(results))):
            return
    raise InputError(f"monitor={name} is no score of this data. Choose from: {', '.join(names)}.")


class MixScores(Callback):
    """Adds `mix.NAME.SCORE` to the scores of each validation."""

    def __init__(self, task: Task, data: RunData, precision: Precision) -> None:
        self.task, self.data, self.precision = task, data, precision
        self._scores: dict[str, float] = {}

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for name, valid in self.data.mixed_valid.items():
            results = _pooled(trainer, self.task, valid, self.precision, final=False)
            scores = numbers_among(self.task.metrics(results))
            self._scores |= {f"mix.{name}.{key}": value for key, value in scores.items()}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.task.scores |= self._scores


class InitScores(Callback):
    """Scores step 0 as the best model will be scored, before the strategy wraps or shards it."""

    state_key = "Init"

    def __init__(
        self, task: Task, data: RunData, precision: Precision, best: BestModel | None, due: bool
    ) -> None:
        """With `best`, step 0 also competes with the validations, and so is scored as they are."""
        self.task, self.data, self.precision, self.best, self.due = task, data, precision, best, due
        self.scores: Scores = {}

    @cleaning_up_on_termination()
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not (self.due and trainer.limit_val_batches):
            return
        task, valid = self.task.to(trainer.strategy.root_device), self.data.valid
        assert valid is not None

        def scores_of(examples: Examples, *, final: bool) -> Scores:
            precision = FINAL if final else self.precision
            results = _pooled(trainer, task, examples, precision, final=final)
            if examples is valid:
                task.calibrate(results)
            return task.metrics(results)

        self.scores = scores_of(valid, final=True)
        if mixed := self.data.mixed_valid.items():
            self.scores["mix"] = {name: scores_of(each, final=True) for name, each in mixed}
        shown = numbers_among(self.scores)
        if self.best is not None:
            shown = numbers_among(scores_of(valid, final=False))
            self.best.start_from(shown)
        log.info(f"Step 0: validation {', '.join(f'{k} {v:.2f}' for k, v in shown.items())}")

    def state_dict(self) -> dict[str, Any]:
        return self.scores

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.scores = state_dict


def _pooled(
    trainer: Trainer, task: Task, examples: Examples, precision: Precision, *, final: bool
) -> list[Any]:
    """The results of all records in order. Whole batches are dealt to the ranks in turn."""
    batches, ranks = eval_batches(examples.split.lengths), trainer.world_size
    ours = batches[trainer.global_rank :: ranks]
    of_ranks = [[results_of(task, examples, each, precision, final=final) for each in ours]] * ranks
    if ranks > 1:
        with torch.inference_mode(False):
            torch.distributed.all_gather_object(of_ranks, of_ranks[0])
    return [result for n in range(len(batches)) for result in of_ranks[n % ranks][n // ranks]]


@contextmanager
def _in_evaluation(task: Task) -> Iterator[None]:
    was_training = task.network.training
    task.network.eval()
    try:
        yield
    finally:
        task.network.train(was_training)
