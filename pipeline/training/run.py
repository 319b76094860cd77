"""One training run, from its settings to its folder."""

import gc
import json
import logging
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger, TensorBoardLogger

from heedful.pipeline.networks.own import with_target_imported
from heedful.pipeline.ops.hardware import allowing_tf32
from heedful.pipeline.ops.threads import sharing_cores
from heedful.pipeline.reports.page import is_page
from heedful.pipeline.schema import as_dict, flattened
from heedful.pipeline.tasks.base import Task
from heedful.pipeline.tasks.contrastive import ContrastiveTask
from heedful.pipeline.training.build import RunBuilder
from heedful.pipeline.training.choices import Size, with_safe_recording
from heedful.pipeline.training.data.loaders import RunData
from heedful.pipeline.training.data.mixing import Plan, leaks_of, open_mix, require_direction
from heedful.pipeline.training.devices.micro_batch_size import tokens_that_fit
from heedful.pipeline.training.devices.placement import Placement
from heedful.pipeline.training.initialising import new_model
from heedful.pipeline.training.monitoring.best_model import BestModel
from heedful.pipeline.training.monitoring.metrics_log import MetricsLog
from heedful.pipeline.training.monitoring.validation import Validation, require_score
from heedful.pipeline.training.recipe import Recipe, filled_in
from heedful.pipeline.training.saving.checkpoints import Checkpointing
from heedful.pipeline.training.saving.finishing import evaluations_of, finish
from heedful.pipeline.training.saving.run_folder import RunFolder
from heedful.pipeline.training.settings import CONFIG_HEADING, Settings
from heedful.pipeline.training.step.optimizers import build_optimizer
from heedful.pipeline.training.step.step import Step
from heedful.pipeline.training.time_budget import StepTiming, Trial, planned
from heedful.pipeline.training.trainer import build_trainer, fit, quiet_lightning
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
        started: float,
        sizes: Sequence[Size] = (),
    ) -> None:
        """`started` is when the command began, by `time.monotonic`.

        The first of any `sizes` replaces `model`, and `minutes=` may then choose a later one.
        """
        self.started, self.sizes = started, sizes
        self.size = sizes[0] if sizes else None
        model = self.size.model if self.size else with_target_imported(given.model)
        self.settings = given = replace(given, model=model)
        self.prepared, self.folder = prepared, RunFolder(given.out)
        self.builder = RunBuilder(given, task_type, prepared, open_mix(given, task_type, prepared))
        self.earlier = self.folder.earlier_checkpoint(
            as_dict(given), task_type.config_type, prepared.fingerprint, self._mix_fingerprints
        )
        self.settings = self.builder.given = with_safe_recording(given, task_type, self.earlier)
        self.start = self.folder.checkpoint_for(given.resume, given.overwrite)
        self.branches = self.start not in (None, self.folder.checkpoint)
        if self.earlier is None:
            self._place(self._new_recipe())
            self.done, self.monitor = False, given.monitor or self.task.monitor_for(prepared)
            if given.monitor and self.data.valid is not None:
                require_score(self.task, self.data.valid, given.monitor)
        else:
            run, stored = self.earlier["run"], self.earlier["run"]["resolved"]
            self._place(self._resumed(run, self.earlier["global_step"]))
            self.done = run["ended"] and self.recipe.steps == stored["trainer"]["max_steps"]
            self.done &= not self.branches
            self.monitor = stored["monitor"] or self.task.monitor

    def _place(self, recipe: Recipe) -> None:
        given, contrastive = self.settings, issubclass(self.builder.task_type, ContrastiveTask)
        network = recipe.architecture.config
        self.placement = Placement.of(given, recipe.batch_tokens, network, contrastive)
        seldom = self.placement.recorded and self.builder.task_type.validates_by_search
        if self.earlier is None and bool(given.cuda_graphs) != seldom:
            self.builder.given = replace(given, cuda_graphs=seldom)
            recipe = self.builder.recipe()  # whose validations follow that
        self._build(recipe)

    def _new_recipe(self) -> Recipe:
        builder = self.builder
        require_direction(self.prepared, builder.mix)
        builder.load_init()
        init = builder.init
        if init is not None and Path(init.origin).resolve() == self.folder.model.resolve():
            raise InputError(f"out={self.settings.out} would replace init=. Choose another out=.")
        recipe = builder.recipe()  # first, since it may be refused
        folders = [self.prepared, *(each.folder for each in builder.mix)]
        builder.left_out = leaks_of(builder.task_type, folders)
        return recipe

    def _resumed(self, run: dict[str, Any], step: int) -> Recipe:
        given, recipe = self.settings, self.builder.resumed_recipe(run)
        if self.branches and recipe.steps <= step:
            raise InputError(
                f"{given.resume} is at step {step:,}. Give a higher trainer.max_steps."
            )
        if not self.branches and recipe.steps < (steps := run["resolved"]["trainer"]["max_steps"]):
            lengths = "minutes, trainer.max_steps" if given.minutes else "trainer.max_steps"
            raise InputError(
                f"{given.out} holds a run of {steps:,} steps, which can be made longer but not "
                f"cut to {recipe.steps:,}. Raise {lengths} or trainer.max_epochs, "
                "choose another out=, or add overwrite=true to start anew."
            )
        return recipe

    def _build(self, recipe: Recipe) -> None:
        """The task, its step and its data."""
        given, placement, self.recipe = self.settings, self.placement, recipe
        self.task = task = self.builder.task(recipe)
        task.model.cuda_graphs = placement.recorded
        self.step = Step(
            task,
            recipe.lr_at,
            clip=given.trainer.gradient_clip_val or 0,
            average=given.average,
            compiled=placement.compiled,
            recorded=placement.recorded,
        )
        optimizer = partial(build_optimizer, task.network, recipe.optimizer, fused=True)
        task.train_with(optimizer, self.step)
        corpus = self.builder.corpus(task, recipe)

        def room(device: torch.device) -> int:
            return placement.micro_batch_tokens or tokens_that_fit(
                task.model, device, corpus.train.expansion, placement.recorded
            )

        is_static = placement.compiled or placement.recorded
        self.data = RunData(
            corpus,
            steps=recipe.steps,
            validate_every=recipe.validate_every,
            batch_tokens=recipe.batch_tokens,
            room=room,
            one_batch=given.one_batch,
            workers=placement.workers,
            static_length=task.model.max_length if is_static else None,
        )

    @property
    def unread(self) -> list[str]:
        """The settings that the others, or the data, leave without effect."""
        given, config = self.settings, self.recipe.architecture.config
        idle = {
            "compile": given.compile and not self.placement.compiled,
            "cuda_graphs": given.cuda_graphs and not self.placement.recorded,
            "monitor": self.data.valid is None,
            "model.start": given.init is not None,
        }
        for key in "vocab_size", "source_vocab_size":
            idle[f"model.{key}"] = given.model.get(key) != getattr(config, key, None)
        return [
            *(key for key, is_idle in idle.items() if is_idle),
            *(f"model.{key}" for key in config.unread),
            *(f"optimizer.{key}" for key in given.optimizer.unread),
            *(f"schedule.{key}" for key in given.schedule.unread),
        ]

    @quiet_lightning()
    @allowing_tf32()
    @sharing_cores()
    def train(
        self, callbacks: Sequence[Callback], loggers: Sequence[Logger], defaults: dict[str, Any]
    ) -> dict[str, Any] | None:
        """Train or go on. The first rank gets the content of metrics.json.

        The report shows the settings that are not among the `defaults`.
        """
        if self.settings.minutes and self.earlier is None:
            with at_log_level(logging.WARNING, new_model.__name__):  # it has said its part
                self._fit_the_time()
            gc.collect()  # the trials' models, which would count against the GPU's memory
        if self.earlier is None and self.builder.init is None:
            self.task.start_embeddings(self.prepared)
        folder = self.folder
        board = TensorBoardLogger(folder.path, "", folder.tensorboard.name, default_hp_metric=False)
        trainer = build_trainer(
            self.settings,
            self.placement,
            self.data,
            self._callbacks(callbacks),
            [board, *loggers],
            validate=self.data.valid is not None,
        )
        self.builder.init = None  # frees its weights
        with folder.locked() if trainer.is_global_zero else nullcontext():
            if self.done:
                out = self.settings.out
                log.info(f"The run in {out} is finished. Raise its length to train on.")
            else:
                self._fit(trainer)
            if not trainer.is_global_zero:
                return None
            if not (folder.metrics_json.is_file() and os.path.lexists(folder.report)):
                self._finish(trainer.strategy.root_device, defaults)
            return dict(json.loads(folder.metrics_json.read_text(encoding="utf-8")))

    def _fit_the_time(self) -> None:
        """Plans the steps, for the largest size whose run is still long enough."""

        def tokens(recipe: Recipe) -> float:
            return (self.settings.minutes or 0) * (recipe.steps_a_minute or 0) * recipe.batch_tokens

        recipe = planned(self.builder, self.recipe, self._try_out)
        for size in self.sizes[1:]:
            if tokens(recipe) < size.shortest_run:  # and the larger size would be slower
                break
            smaller = self.size, self.settings, self.builder, self.placement
            self.size, self.settings = size, replace(self.settings, model=size.model)
            self.builder = replace(self.builder, given=self.settings)
            self._place(self.builder.recipe())
            larger = planned(self.builder, self.recipe, self._try_out)
            if tokens(larger) < size.shortest_run:
                self.size, self.settings, self.builder, self.placement = smaller
                recipe = planned(self.builder, recipe, self._try_out)  # in the time that is left
                break
            recipe = larger
        self._build(recipe)

    def _callbacks(self, users: Sequence[Callback]) -> list[Callback]:
        """In this order: a step is logged and compared before it is saved."""
        settings, folder, init = self.settings, self.folder, self.builder.init
        validation = Validation(
            self.task,
            self.data,
            self.placement.precision,
            self.step.average,
            BestModel(self.task, folder.model, self.monitor, settings.patience),
            scores_step_zero=init is not None,
            # A new head can win by chance, as by always naming the commonest class.
            step_zero_competes=bool(init and not new_model.has_new_parts(self.task.model, init)),
            branches=self.branches,
        )
        metrics = MetricsLog(
            self.data, folder.metrics_csv, self.recipe.log_every, lambda: validation.scores
        )
        identity = {
            "given": as_dict(settings),
            "resolved": self._resolved,
            "fingerprint": self.prepared.fingerprint,
            "mix": self._mix_fingerprints,
            "steps_a_minute": self.recipe.steps_a_minute,
            "inherited": self.builder.inherited,
            "left_out": self.builder.left_out,
        }
        saving = Checkpointing(folder.checkpoint, settings, identity, metrics)
        return [self.step, metrics, validation, *users, saving]

    @cleaning_up_on_termination()
    def _try_out(self, recipe: Recipe) -> tuple[StepTiming, Plan]:
        """On a model of its own, and writes nothing."""
        given = self.settings
        assert given.minutes is not None
        self._build(recipe)
        self.data.train = self.data.train.at(1)  # the first steps may read less
        gc.collect()
        trial = Trial(
            self.task,
            self.data,
            self.placement.precision,
            seconds=60 * given.minutes,
            started=self.started,
            pretrained=self.builder.init is not None,
        )
        callbacks = [self.step, trial]
        trainer = build_trainer(given, self.placement, self.data, callbacks, [], validate=False)
        fit(trainer, self.task, self.data, self.folder.path, None)
        if trial.timing is None:
            raise InputError("minutes= cannot measure a step with these trainer settings.")
        return trial.timing, self.data.plan

    @property
    def _mix_fingerprints(self) -> dict[str, str]:
        return {each.name: each.folder.fingerprint for each in self.builder.mix}

    @property
    def _resolved(self) -> dict[str, Any]:
        return filled_in(self.settings, self.recipe, self.placement) | {"monitor": self.monitor}

    def _fit(self, trainer: Trainer) -> None:
        settings, folder = self.settings, self.folder
        if trainer.is_global_zero:
            config = f"{CONFIG_HEADING}, with the nulls filled in.\n" + yaml.safe_dump(
                self._resolved, sort_keys=False, allow_unicode=True
            )
            if self.earlier is None or self.branches:
                folder.start_anew(settings.overwrite, config)
            write_text(folder.config, config)
            folder.metrics_json.unlink(missing_ok=True)
            if is_page(folder.report):
                folder.report.unlink()
            self._announce(trainer)
        self.earlier = None  # frees the file, which the next save replaces
        fit(trainer, self.task, self.data, folder.path, self.start)

    def _announce(self, trainer: Trainer) -> None:
        steps, placement = self.recipe.steps, self.placement
        parameters = sum(weight.numel() for weight in self.task.parameters())
        log.info(
            f"Training {parameters:,} parameters for {steps:,} steps of "
            f"{self.recipe.batch_tokens:,} tokens ({steps / self.data.plan.steps_per_epoch:.3g} "
            f"epochs) with {self.settings.optimizer.name}, on {trainer.world_size} x "
            f"{placement.accelerator} in {placement.precision}"
            + (", as CUDA graphs." if placement.recorded else ".")
        )
        if self.size is not None and self.earlier is None:
            chosen = {
                "model": self.size.preset,
                "model.dropout": self.recipe.architecture.config.dropout,
            }
            chosen |= {
                f"task.{k}": v
                for k, v in self.recipe.task.items()
                if v != self.settings.task.get(k)
            }
            log.info(f"Chosen for this corpus: {' '.join(f'{k}={v}' for k, v in chosen.items())}")
        if self.settings.freeze is not None:
            fixed = sum(each.numel() for each in self.task.parameters() if not each.requires_grad)
            log.info(f"{fixed:,} of the parameters stay fixed.")
            if self.settings.init is None:
                log.warning("Without init=, freeze= keeps those weights at their random start.")
        if self.earlier is not None:
            log.info(f"Going on from step {self.earlier['global_step']:,}.")

    def _finish(self, device: torch.device, defaults: dict[str, Any]) -> None:
        given = flattened(as_dict(self.settings))
        folders = {"": self.prepared} | {each.name: each.folder for each in self.builder.mix}
        validated = {} if self.settings.one_batch else folders
        finish(
            self.folder,
            evaluations_of(self.folder, self.builder.task_type, validated, device),
            title=self.settings.out,
            monitor=self.monitor,
            given={key: value for key, value in given.items() if key not in self.unread},
            resolved=flattened(self._resolved),
            defaults=flattened(defaults),
        )
