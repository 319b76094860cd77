"""minutes=X: a trial on a model that is then thrown away, and the steps that fit."""

import logging
import math
import signal
import time
from bisect import bisect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from heedful.pipeline.schema import Precision
from heedful.pipeline.tasks.base import Examples, Task, eval_tokens
from heedful.pipeline.training.build import RunBuilder
from heedful.pipeline.training.data.loaders import RunData
from heedful.pipeline.training.data.mixing import Plan
from heedful.pipeline.training.lightning_internals import take_over_sigterm
from heedful.pipeline.training.monitoring.validation import FINAL
from heedful.pipeline.training.recipe import Recipe, validation_interval
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.reporting.blocks import spread

log = logging.getLogger(__name__)

TRIAL_SHARE, LONGEST_TRIAL = 0.04, 30  # of the time, and in seconds; up to twice that is taken
MOST_TRIAL_STEPS = 4_096
FIRST_TIMED = 2  # the steps before it allocate memory and compile
CLOSING_SECONDS = 3  # to load the best model, draw the pictures and end the process
SAVED_WEIGHTS_A_SECOND = 2e7  # each with its optimizer's state and average
LEAST_SHARE = 0.1  # of the time goes to steps, however long all else takes


class StepTiming(NamedTuple):
    """Seconds, as the first rank measured them."""

    step: float
    validation: float  # with the save that follows it
    once: float  # all that was spent so far, the scores of step 0, and the end

    def steps_within(self, given: Settings, plan: Plan) -> int:
        assert given.minutes is not None
        seconds = 60 * given.minutes

        def taken(steps: int) -> float:
            validations = math.ceil(steps / validation_interval(given, steps, plan.steps_per_epoch))
            return self.once + steps * self.step + validations * self.validation

        fewest = math.ceil(LEAST_SHARE * seconds / self.step)
        steps = max(fewest, bisect(range(math.ceil(seconds / self.step)), seconds, key=taken) - 1)
        if taken(steps) > seconds:
            log.warning(
                f"minutes={given.minutes:g} is too short. With start-up and scoring, this run will "
                f"take about {taken(steps) / 60:.2g}."
            )
        return steps


def planned(
    builder: RunBuilder, recipe: Recipe, try_out: Callable[[Recipe], tuple[StepTiming, Plan]]
) -> Recipe:
    """As if the run had been given the steps that fit the time."""
    given = builder.given
    assert given.minutes is not None
    limited = given.trainer.max_steps or given.trainer.max_epochs
    most = max(2 * FIRST_TIMED, recipe.steps) if limited else MOST_TRIAL_STEPS
    log.info("Measuring how many steps fit the time.")
    # The batch and dropout follow the length, and change a step's time, so it may take two.
    for batch_is_open in (not limited, False):
        tried, batch_tokens = recipe, recipe.batch_tokens
        timing, plan = try_out(replace(tried, steps=most, validate_every=most))
        steps = timing.steps_within(given, plan)
        if batch_is_open:
            in_epochs = replace(given.trainer, max_epochs=steps / plan.steps_per_epoch)
            batch_tokens = builder.recipe(trainer=in_epochs).batch_tokens
        steps_a_minute = steps / given.minutes * (tried.batch_tokens / batch_tokens)
        recipe = builder.recipe(steps_a_minute=steps_a_minute, batch_tokens=batch_tokens)
        if recipe.steps_as_fast_as(tried):
            break
    return recipe


class Trial(Callback):
    """Times the scoring of some records, and then steps until it has seen enough."""

    def __init__(
        self,
        task: Task,
        data: RunData,
        precision: Precision,
        *,
        seconds: float,
        started: float,
        pretrained: bool,
    ) -> None:
        self.task, self.data, self.precision = task, data, precision
        self.started, self.pretrained = started, pretrained
        self.length = min(TRIAL_SHARE * seconds, LONGEST_TRIAL)
        self.timing: StepTiming | None = None
        self._validation = sum(each.numel() for each in task.parameters()) / SAVED_WEIGHTS_A_SECOND
        self._once = float(CLOSING_SECONDS)
        self._marks: dict[int, float] = {}  # the time after steps 2, 4, 8 and so on

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Now, as a translator after a few steps may end each sentence at once."""
        if (valid := self.data.valid) is None:
            return
        self.task.to(trainer.strategy.root_device)
        self._seconds_for_a_token(valid, 2, final=False)  # the first call is slow
        usual, final = (self._measured(valid, final=final) for final in (False, True))
        sizes = [int(each.split.lengths.sum()) for each in (valid, *self.data.mixed_valid.values())]
        batch = eval_tokens(self.task.device)
        shared = [size / min(trainer.world_size, math.ceil(size / batch)) for size in sizes]
        self._validation += usual * sum(shared)
        self._once += final * sum(sizes)  # on the first rank alone
        if self.pretrained:
            self._once += final * sum(shared) + usual * shared[0]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if take_over_sigterm(trainer):
            raise SystemExit(128 + signal.SIGTERM)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        step, marks = trainer.global_step, self._marks
        if step < FIRST_TIMED or step.bit_count() > 1:
            return
        if trainer.strategy.root_device.type != "cpu":
            torch.get_device_module(trainer.strategy.root_device.type).synchronize()
        marks[step] = time.monotonic()
        first, timing = max(FIRST_TIMED, step // 4), None
        enough = marks[step] - marks[FIRST_TIMED] > self.length or 2 * step > trainer.max_steps
        if step > first and enough:
            for_a_step = (marks[step] - marks[first]) / (step - first)
            once = self._once + marks[step] - self.started
            timing = StepTiming(for_a_step, self._validation, once)
        self.timing = trainer.strategy.broadcast(timing)
        trainer.should_stop = self.timing is not None

    def _measured(self, valid: Examples, *, final: bool) -> float:
        """Seconds for a token, on as many records as a part of the trial's time allows."""
        lengths, count = valid.split.lengths, 8
        most = min(len(lengths), math.ceil(eval_tokens(self.task.device) / lengths.mean()))
        while True:
            began = time.monotonic()
            seconds = self._seconds_for_a_token(valid, min(count, most), final=final)
            if count >= most or time.monotonic() - began > self.length / 6:
                return seconds / (1 if self.pretrained else self.task.slowness_untrained)
            count *= 3

    def _seconds_for_a_token(self, valid: Examples, count: int, *, final: bool) -> float:
        indices, began = spread(len(valid.split), count), time.monotonic()
        precision = FINAL if final else self.precision
        results = self.task.score(valid.eval_batch, [indices], precision=precision, final=final)
        self.task.metrics(results)
        return (time.monotonic() - began) / int(valid.split.lengths[indices].sum())
