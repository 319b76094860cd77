"""One training run, from its settings to its folder."""

import json
import logging
import os
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import yaml
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from torch.optim import Optimizer

from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.model import Model
from heedful.pipeline.networks.own import with_target_imported
from heedful.pipeline.ops.hardware import allowing_tf32
from heedful.pipeline.ops.threads import sharing_cores
from heedful.pipeline.reports.page import is_page
from heedful.pipeline.schema import as_dict, checked, flattened
from heedful.pipeline.tasks.base import Fitting, Task, TaskConfig
from heedful.pipeline.training.accumulation import Accumulation
from heedful.pipeline.training.averaging import WeightAveraging
from heedful.pipeline.training.best_model import BestModel
from heedful.pipeline.training.checkpoints import Checkpointing
from heedful.pipeline.training.compiling import Compiling, compiles, compiles_statically
from heedful.pipeline.training.data import RunData
from heedful.pipeline.training.finishing import evaluations_of, finish
from heedful.pipeline.training.freezing import freeze
from heedful.pipeline.training.metrics_log import MetricsLog
from heedful.pipeline.training.mixing import open_mix, require_positions
from heedful.pipeline.training.new_model import architecture_for, has_new_parts, new_model
from heedful.pipeline.training.optimizers import LearningRateSchedule, build_optimizer
from heedful.pipeline.training.progress import Progress
from heedful.pipeline.training.recipe import Placement, Recipe, filled_in
from heedful.pipeline.training.run_folder import RunFolder
from heedful.pipeline.training.samples import SampleLog
from heedful.pipeline.training.scoring import InitScores, MixScores, require_score
from heedful.pipeline.training.settings import CONFIG_HEADING, Settings
from heedful.pipeline.training.sharding import recompute_activations
from heedful.pipeline.training.time_budget import FIRST_TIMED, MOST_TRIAL_STEPS, Pace, Trial
from heedful.pipeline.training.trainer import build_trainer, explaining_failures, quiet_lightning
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.writing import write_text
from heedful.preprocessing.utils.log_levels import at_log_level
from heedful.preprocessing.utils.termination import cleaning_up_on_termination

log = logging.getLogger(__name__)


class Run:
    """Every rank builds the same run. Only the first writes to the folder."""

    def __init__(
        self,
        given: Settings,
        task_type: type[Task],
        prepared: PreparedFolder,
        started: float | None = None,
    ) -> None:
        """`started` is when the command began, by `time.monotonic`."""
        self.started = time.monotonic() if started is None else started
        self.settings = given = replace(given, model=with_target_imported(given.model))
        self.task_type, self.task_config = task_type, _task_config(given, task_type)
        self.prepared, self.folder = prepared, RunFolder(given.out)
        self.mix = open_mix(given, task_type, prepared)
        self.earlier = self.folder.earlier_checkpoint(
            as_dict(given), task_type.config_type, prepared.fingerprint, self._mixed_fingerprints
        )
        self.init, self.done = None, False
        if self.earlier is None:
            self.init = self._load_init()
            architecture = architecture_for(task_type, prepared, given.model, self.init)
            require_positions(architecture, self.mix)
            recipe = Recipe.of(given, task_type, prepared, architecture, self.mix)
        else:
            stored = self.earlier["run"]["resolved"]
            recipe = Recipe.resumed(given, task_type, prepared, self.mix, self.earlier["run"])
            steps = stored["trainer"]["max_steps"]
            if recipe.steps < steps:
                lengths = "minutes, " * bool(given.minutes) + "trainer.max_steps"
                raise InputError(
                    f"{given.out} holds a run of {steps:,} steps, which can be made longer but not "
                    f"cut to {recipe.steps:,}. Raise {lengths} or trainer.max_epochs, "
                    "choose another out=, or add overwrite=true to start anew."
                )
            self.done = self.earlier["run"]["ended"] and recipe.steps == steps

        self.placement = Placement.of(given, recipe)
        self._build(recipe)
        if self.earlier is None:
            self.monitor = given.monitor or self.task.monitor_for(prepared)
            if given.monitor and self.data.valid is not None:
                require_score(self.task, self.data.valid, given.monitor)
        else:
            self.monitor = stored.get("monitor") or self.task.monitor

    def _build(self, recipe: Recipe) -> None:
        """The task and its data, at step 0."""
        given, prepared, self.recipe = self.settings, self.prepared, recipe
        model = new_model(self.task_type, prepared, recipe.architecture, self.init, given.seed)
        if given.freeze is not None:
            freeze(model.network, given.freeze)
        fitting = Fitting(self._optimizer, logs_metrics=False)
        self.task = self.task_type(model, self.task_config, fitting)
        self.parameters = sum(weight.numel() for weight in self.task.parameters())
        asked = given.compile or given.cuda_graphs
        self.compiled = asked and compiles(model.network, self.placement.accelerator)
        static = self.compiled and compiles_statically(model.network)
        if given.trainer.activation_checkpointing:
            recompute_activations(model.network)
        self.data = RunData.of(
            *(self.task, prepared, recipe, given.seed, self.mix),
            steps=recipe.steps,
            validate_every=recipe.validate_every,
            one_batch=given.one_batch,
            workers=self.placement.workers,
            static_length=model.max_length if static else None,
        )

    @property
    def unread(self) -> list[str]:
        """The settings that the others, or the data, leave without effect."""
        given, config = self.settings, self.recipe.architecture.config
        of_model = [*config.unread, *["start"] * (given.init is not None)]
        of_model += [
            key
            for key in ("vocab_size", "source_vocab_size")
            if given.model.get(key) != getattr(config, key, None)
        ]
        groups = {
            "model": of_model,
            "optimizer": given.optimizer.unread,
            "schedule": given.schedule.unread,
        }
        idle = [
            key for key in ("compile", "cuda_graphs") if getattr(given, key) and not self.compiled
        ]
        idle += ["monitor"] * (self.data.valid is None)
        return [*idle, *(f"{group}.{key}" for group, keys in groups.items() for key in keys)]

    @quiet_lightning()
    @allowing_tf32()
    @sharing_cores()
    def train(
        self,
        callbacks: Sequence[Callback] = (),
        loggers: Sequence[Logger] = (),
        defaults: dict[str, Any] | None = None,
    ) -> dict[str, Any] | None:
        """Train or go on. The first rank gets the content of metrics.json.

        The report shows the settings that are not among the `defaults`.
        """
        if self.settings.minutes and self.earlier is None:
            self._plan(self.settings.minutes)
        if self.earlier is None and self.init is None:
            self.task.start_embeddings(self.prepared)
        settings, recipe, folder = self.settings, self.recipe, self.folder
        accumulation, stepping = self._stepping(recipe)
        averaging, progress = WeightAveraging(settings.average), Progress(recipe.steps)
        metrics = MetricsLog(
            self.task, self.data, folder.metrics_csv, recipe.log_every, progress.show
        )
        best = BestModel(self.task, folder.model, averaging, self.monitor, settings.patience)
        mix_scores = MixScores(self.task, self.data, self.placement.precision)
        # A new head can win by chance, as by always naming the commonest class.
        competes = self.init is not None and not has_new_parts(self.task.model, self.init)
        init_scores = InitScores(
            *(self.task, self.data, self.placement.precision, best if competes else None),
            due=self.init is not None,
        )
        self.init = None  # frees its weights
        identity = {
            "given": as_dict(settings),
            "resolved": self._resolved,
            "fingerprint": self.prepared.fingerprint,
            "mix": self._mixed_fingerprints,
            "steps_a_minute": recipe.steps_a_minute,
        }
        saving = Checkpointing(folder.checkpoint, settings.checkpoint_every, identity, metrics)
        board = TensorBoardLogger(folder.path, "", folder.tensorboard.name, default_hp_metric=False)
        trainer = build_trainer(
            *(settings, recipe, self.placement),
            # In this order: a step is averaged, logged and compared before it is saved.
            callbacks=[
                accumulation,
                *stepping,
                init_scores,
                averaging,
                mix_scores,
                progress,
                metrics,
                SampleLog(self.task),
                best,
                *callbacks,
                saving,
            ],
            loggers=[board, *loggers],
            validate=self.data.valid is not None,
        )
        with folder.locked() if trainer.is_global_zero else nullcontext():
            if self.done:
                log.info(f"The run in {settings.out} is finished. Raise its length to train on.")
            else:
                self._fit(trainer, accumulation)
            if not trainer.is_global_zero:
                return None
            if not (folder.metrics_json.is_file() and os.path.lexists(folder.report)):
                self._finish(trainer.strategy.root_device, defaults or {})
            return dict(json.loads(folder.metrics_json.read_text(encoding="utf-8")))

    def _stepping(self, recipe: Recipe) -> tuple[Accumulation, list[Callback]]:
        """The callbacks that make a step."""
        settings, most = self.settings, self.placement.micro_batch_tokens
        schedule = replace(settings.schedule, warmup=recipe.warmup)
        clip = settings.trainer.gradient_clip_val or 0
        return Accumulation(self.task, self.data, recipe.batch_tokens, most), [
            *[Compiling(self.task, settings.cuda_graphs)] * self.compiled,
            LearningRateSchedule(recipe.lr, schedule, recipe.steps, clip, self.compiled),
        ]

    def _plan(self, minutes: float) -> None:
        """Build the run anew, as if it had been given the steps that fit the time."""
        given, recipe = self.settings, self.recipe
        limited = given.trainer.max_steps or given.trainer.max_epochs
        trial_steps = max(2 * FIRST_TIMED, recipe.steps) if limited else MOST_TRIAL_STEPS
        log.info("Measuring how many steps fit the time.")
        # The batch and dropout follow the length, and change a step's time, so it may take two.
        for batch_is_open in (not limited, False):
            tried, plan = recipe, self.data.plan
            steps = self._trial(minutes, trial_steps).steps_within(given, plan)
            batch_tokens = tried.batch_tokens
            if batch_is_open:
                in_epochs = replace(given.trainer, max_epochs=steps / plan.steps_per_epoch)
                batch_tokens = self._recipe_with(trainer=in_epochs).batch_tokens
            steps_a_minute = steps / minutes * (tried.batch_tokens / batch_tokens)
            recipe = self._recipe_with(steps_a_minute, batch_tokens=batch_tokens)
            with at_log_level(logging.WARNING, new_model.__module__):  # it has said its part
                self._build(recipe)
            if recipe.steps_as_fast_as(tried):
                break

    def _recipe_with(self, steps_a_minute: float | None = None, **settings: Any) -> Recipe:
        """As if these settings had been given too."""
        return Recipe.of(
            replace(self.settings, **settings),
            *(self.task_type, self.prepared, self.recipe.architecture, self.mix),
            steps_a_minute=steps_a_minute,
        )

    @cleaning_up_on_termination()
    def _trial(self, minutes: float, most: int) -> Pace:
        """It uses up the task, and writes nothing."""
        given, recipe = self.settings, replace(self.recipe, steps=most)
        self.data.steps = self.data.validate_every = most
        accumulation, stepping = self._stepping(recipe)
        trial = Trial(
            *(self.task, self.data, self.placement.precision),
            seconds=60 * minutes,
            started=self.started,
            pretrained=self.init is not None,
        )
        callbacks = [accumulation, *stepping, WeightAveraging(given.average), trial]
        trainer = build_trainer(given, recipe, self.placement, callbacks, [], validate=False)
        with explaining_failures(accumulation, self.folder.path):
            trainer.fit(self.task, datamodule=self.data)
        if trial.pace is None:
            raise InputError("minutes= cannot measure a step with these trainer settings.")
        return trial.pace

    @property
    def _mixed_fingerprints(self) -> dict[str, str]:
        return {each.name: each.folder.fingerprint for each in self.mix}

    @property
    def _resolved(self) -> dict[str, Any]:
        return filled_in(self.settings, self.recipe, self.placement) | {"monitor": self.monitor}

    def _optimizer(self, task: Task) -> Optimizer:
        return build_optimizer(task.network, self.recipe.optimizer, fused=True)

    def _load_init(self) -> Model | None:
        if self.settings.init is None:
            return None
        init = load_model(self.settings.init)
        if Path(init.origin).resolve() == self.folder.model.resolve():
            raise InputError(f"out={self.settings.out} would replace init=. Choose another out=.")
        return init

    def _fit(self, trainer: Trainer, accumulation: Accumulation) -> None:
        settings, folder = self.settings, self.folder
        if trainer.is_global_zero:
            config = f"{CONFIG_HEADING}, with the nulls filled in.\n" + yaml.safe_dump(
                self._resolved, sort_keys=False, allow_unicode=True
            )
            if self.earlier is None:
                folder.start_anew(settings.overwrite, config)
            write_text(folder.config, config)
            folder.metrics_json.unlink(missing_ok=True)
            if is_page(folder.report):
                folder.report.unlink()
            self._announce(trainer)
        resume_from = None if self.earlier is None else folder.checkpoint
        self.earlier = None  # frees the file, which the next save replaces
        with explaining_failures(accumulation, folder.path):
            trainer.fit(self.task, datamodule=self.data, ckpt_path=resume_from, weights_only=True)

    def _announce(self, trainer: Trainer) -> None:
        steps, placement = self.recipe.steps, self.placement
        log.info(
            f"Training {self.parameters:,} parameters for {steps:,} steps of "
            f"{self.recipe.batch_tokens:,} tokens ({steps / self.data.plan.steps_per_epoch:.3g} "
            f"epochs) with {self.settings.optimizer.name}, on {trainer.world_size} x "
            f"{placement.accelerator} in {placement.precision}."
        )
        if self.settings.freeze is not None:
            fixed = sum(each.numel() for each in self.task.parameters() if not each.requires_grad)
            log.info(f"{fixed:,} of the parameters stay fixed.")
            if self.settings.init is None:
                log.warning("Without init=, freeze= keeps those weights at their random start.")
        if self.earlier is not None:
            log.info(f"Going on from step {self.earlier['global_step']:,}.")

    def _finish(self, device: torch.device, defaults: dict[str, Any]) -> None:
        given = flattened(as_dict(self.settings))
        validated = {"": self.prepared} if self.data.valid is not None else {}
        validated |= {
            each.name: each.folder for each in self.mix if each.name in self.data.mixed_valid
        }
        finish(
            self.folder,
            evaluations_of(self.folder, self.task_type, validated, device),
            title=self.settings.out,
            monitor=self.monitor,
            given={key: value for key, value in given.items() if key not in self.unread},
            resolved=flattened(self._resolved),
            defaults=flattened(defaults),
        )


def _task_config(given: Settings, task: type[Task]) -> TaskConfig:
    options = {key: value for key, value in given.task.items() if key != "_target_"}
    if given.one_batch and "label_smoothing" in options:  # it would keep the loss from 0
        options["label_smoothing"] = 0.0
    return checked(task.config_type, options, "task.")
