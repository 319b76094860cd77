"""One training run, from its settings to its folder."""

import json
import logging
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

from heedful.pipeline.interchange.folder import load_model, load_on_device
from heedful.pipeline.model import Model
from heedful.pipeline.networks.own import with_target_imported
from heedful.pipeline.ops.hardware import allowing_tf32
from heedful.pipeline.ops.threads import sharing_cores
from heedful.pipeline.schema import as_dict, checked
from heedful.pipeline.tasks.base import Fitting, Task, TaskConfig
from heedful.pipeline.training.accumulation import Accumulation
from heedful.pipeline.training.averaging import WeightAveraging
from heedful.pipeline.training.best_model import BestModel
from heedful.pipeline.training.checkpoints import Checkpointing, read_checkpoint
from heedful.pipeline.training.compiling import Compiling, compiles, compiles_statically
from heedful.pipeline.training.curves import draw_curves
from heedful.pipeline.training.data import RunData
from heedful.pipeline.training.freezing import freeze
from heedful.pipeline.training.metrics_log import MetricsLog
from heedful.pipeline.training.new_model import architecture_for, new_model
from heedful.pipeline.training.optimizers import LearningRateSchedule, build_optimizer
from heedful.pipeline.training.progress import Progress
from heedful.pipeline.training.recipe import Placement, Recipe, filled_in
from heedful.pipeline.training.run_folder import CONFIG_HEADING, RunFolder
from heedful.pipeline.training.scoring import require_score
from heedful.pipeline.training.settings import Settings
from heedful.pipeline.training.sharding import recompute_activations
from heedful.pipeline.training.trainer import build_trainer, explaining_failures, quiet_lightning
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.writing import write_text

log = logging.getLogger(__name__)


class Run:
    """Every rank builds the same run. Only the first writes to the folder."""

    def __init__(self, given: Settings, task_type: type[Task], prepared: PreparedFolder) -> None:
        self.settings = given = replace(given, model=with_target_imported(given.model))
        self.prepared, self.folder = prepared, RunFolder(given.out)
        task_config = _task_config(given, task_type)
        self.earlier = self.folder.earlier_checkpoint(
            as_dict(given), task_type.config_type, prepared.fingerprint
        )
        init, self.done = None, False
        if self.earlier is None:
            init = self._load_init()
            architecture = architecture_for(task_type, prepared, given.model, init)
            self.recipe = Recipe.of(given, task_type, prepared, architecture)
        else:
            stored = self.earlier["run"]["resolved"]
            self.recipe = Recipe.resumed(given, task_type, prepared, stored)
            steps = stored["trainer"]["max_steps"]
            if self.recipe.steps < steps:
                raise InputError(
                    f"{given.out} holds a run of {steps:,} steps, which can be made longer but not "
                    f"cut to {self.recipe.steps:,}. Raise trainer.max_steps or trainer.max_epochs, "
                    "choose another out=, or add overwrite=true to start anew."
                )
            self.done = self.earlier["run"]["ended"] and self.recipe.steps == steps

        model = new_model(task_type, prepared, self.recipe.architecture, init, given.seed)
        if given.freeze is not None:
            freeze(model.network, given.freeze)
        self.task = task_type(model, task_config, Fitting(self._optimizer, logs_metrics=False))
        self.parameters = sum(weight.numel() for weight in self.task.parameters())
        if self.earlier is None:
            self.monitor = given.monitor or self.task.monitor_for(prepared)
        else:
            self.monitor = stored.get("monitor") or self.task.monitor
        self.placement = Placement.of(given, self.recipe)
        asked = given.compile or given.cuda_graphs
        self.compiled = asked and compiles(model.network, self.placement.accelerator)
        static = self.compiled and compiles_statically(model.network)
        if given.trainer.activation_checkpointing:
            recompute_activations(model.network)
        self.data = RunData.of(
            *(self.task, prepared, self.recipe.batch_tokens, given.seed),
            steps=self.recipe.steps,
            validate_every=self.recipe.validate_every,
            one_batch=given.one_batch,
            workers=self.placement.workers,
            static_length=model.max_length if static else None,
        )
        if given.monitor and self.earlier is None and self.data.valid is not None:
            require_score(self.task, self.data.valid, given.monitor)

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
        self, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()
    ) -> dict[str, Any] | None:
        """Train or go on. The first rank gets the content of metrics.json."""
        settings, recipe, folder = self.settings, self.recipe, self.folder
        schedule = replace(settings.schedule, warmup=recipe.warmup)
        clip = settings.trainer.gradient_clip_val or 0
        stepping = LearningRateSchedule(recipe.lr, schedule, recipe.steps, clip, self.compiled)
        accumulation = Accumulation(
            self.task, self.data, recipe.batch_tokens, self.placement.micro_batch_tokens
        )
        setting_up = [accumulation, *[Compiling(self.task, settings.cuda_graphs)] * self.compiled]
        averaging, progress = WeightAveraging(settings.average), Progress(recipe.steps)
        metrics = MetricsLog(
            self.task, self.data, folder.metrics_csv, recipe.log_every, progress.show
        )
        best = BestModel(self.task, folder.model, averaging, self.monitor, settings.patience)
        identity = {
            "given": as_dict(settings),
            "resolved": self._resolved,
            "fingerprint": self.prepared.fingerprint,
        }
        saving = Checkpointing(folder.checkpoint, settings.checkpoint_every, identity, metrics)
        board = TensorBoardLogger(folder.path, "", folder.tensorboard.name, default_hp_metric=False)
        trainer = build_trainer(
            *(settings, recipe, self.placement),
            # In this order: a step is averaged, logged and compared before it is saved.
            callbacks=[
                *setting_up,
                stepping,
                averaging,
                progress,
                metrics,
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
            if not folder.metrics_json.is_file():
                self._finish(trainer.strategy.root_device)
            return dict(json.loads(folder.metrics_json.read_text(encoding="utf-8")))

    @property
    def _resolved(self) -> dict[str, Any]:
        return filled_in(self.settings, self.recipe, self.placement) | {"monitor": self.monitor}

    def _optimizer(self, task: Task) -> Optimizer:
        return build_optimizer(
            task.network,
            self.settings.optimizer,
            lr=self.recipe.lr,
            weight_decay=self.recipe.weight_decay,
            fused=True,
        )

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

    def _finish(self, device: torch.device) -> None:
        """Score the saved model as `evaluate` would. All else comes from the checkpoint."""
        checkpoint = read_checkpoint(self.folder.checkpoint, lazily=True)
        states = checkpoint["callbacks"]
        rows, scores = states[MetricsLog.state_key]["rows"], {}
        if self.data.valid is not None:
            model = load_on_device(self.folder.model, device)
            scores = type(self.task)(model).score_split(self.prepared, self.data.valid.split)
        draw_curves(rows, self.monitor, self.folder.curves)
        metrics = scores | {
            "train_loss": rows[-1]["train_loss"],
            "steps": checkpoint["global_step"],
            "best_step": states[BestModel.state_key]["best_step"],
            "train_seconds": rows[-1]["seconds"],
            "tokens_per_second": rows[-1]["tokens_per_second"],
        }
        write_text(self.folder.metrics_json, json.dumps(metrics, indent=2) + "\n")


def _task_config(given: Settings, task: type[Task]) -> TaskConfig:
    options = {key: value for key, value in given.task.items() if key != "_target_"}
    if given.one_batch and "label_smoothing" in options:  # it would keep the loss from 0
        options["label_smoothing"] = 0.0
    return checked(task.config_type, options, "task.")
