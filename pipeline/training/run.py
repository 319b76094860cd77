"""One training run, from its settings to its folder."""

import json
import logging
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger, TensorBoardLogger

from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.interchange.model import Model
from heedful.pipeline.interchange.own_networks import with_target_imported
from heedful.pipeline.tasks.base import Task
from heedful.pipeline.training.averaging import Averaging
from heedful.pipeline.training.checkpoints import Saving, read_checkpoint
from heedful.pipeline.training.curves import draw_curves
from heedful.pipeline.training.data import Intervals
from heedful.pipeline.training.defaults import follow_data, follow_machine
from heedful.pipeline.training.optimizers import Stepping, build_optimizer
from heedful.pipeline.training.plan import Plan
from heedful.pipeline.training.progress import Progress
from heedful.pipeline.training.recording import Recording
from heedful.pipeline.training.run_folder import RunFolder
from heedful.pipeline.training.selection import Selection
from heedful.pipeline.training.settings import Settings
from heedful.pipeline.training.sharding import recompute_activations
from heedful.pipeline.training.trainer import build_trainer, explaining_failures
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.writing import write_text

log = logging.getLogger(__name__)

_CONFIG_HEADING = "# The settings of this heedful run, with the open ones filled in.\n"


class Run:
    """Every rank builds the same run. Only the first writes to the folder."""

    def __init__(self, given: Settings, task_type: type[Task], prepared: PreparedFolder) -> None:
        given.check()
        given = replace(given, model=with_target_imported(given.model))
        self.given, self.prepared, self.folder = given, prepared, RunFolder(given.out)
        self.task_type = task_type
        self.earlier = self.folder.earlier_checkpoint(asdict(given), prepared.fingerprint)
        resolved = None if self.earlier is None else self.earlier["run"]["resolved"]
        init = None if resolved else self._load_init()
        if resolved:
            architecture = resolved["model"]
        else:
            architecture = task_type.architecture_for(prepared, given.model, init)
        self.settings = settings = follow_data(given, task_type, prepared, architecture, resolved)
        self.steps: int = settings.trainer["max_steps"]
        if resolved and self.steps < resolved["trainer"]["max_steps"]:
            raise InputError(
                f"{given.out} holds a run of {resolved['trainer']['max_steps']:,} steps, which "
                f"can be made longer but not cut to {self.steps:,}. Raise trainer.max_steps or "
                "trainer.max_epochs, choose another out=, or add overwrite=true to start anew."
            )
        self.done = bool(
            self.earlier
            and self.earlier["run"]["ended"]
            and self.steps == self.earlier["run"]["resolved"]["trainer"]["max_steps"]
        )

        torch.manual_seed(settings.seed)
        options = {key: value for key, value in settings.task.items() if key != "_target_"}
        if settings.one_batch and "label_smoothing" in options:  # it would keep the loss from 0
            options["label_smoothing"] = 0.0
        self.task = task_type(task_type.new_model(prepared, settings.model, init), **options)
        self.weights = sum(weight.numel() for weight in self.task.parameters())
        follow_machine(settings, self.weights)
        if settings.trainer["activation_checkpointing"]:
            recompute_activations(self.task.network)
        # A fused optimizer would be handed fp16's gradients still scaled, and clipping with it.
        fused = settings.trainer["precision"] != "16-mixed"
        self.task.make_optimizer = partial(
            build_optimizer, settings=settings.optimizer, fused=fused
        )
        self.data = self._data()

    def train(
        self, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()
    ) -> dict[str, Any] | None:
        """Train or go on. The first rank gets the content of metrics.json."""
        settings, folder = self.settings, self.folder
        assert settings.optimizer.lr is not None and settings.log_every is not None
        clip = settings.trainer["gradient_clip_val"]
        stepping = Stepping(settings.optimizer.lr, settings.schedule, self.steps, clip)
        averaging, progress = Averaging(settings.average), Progress(self.steps)
        recording = Recording(
            self.task, self.data, folder.metrics_csv, settings.log_every, progress.show
        )
        selection = Selection(self.task, folder.model, averaging, settings.patience)
        identity = {
            "given": asdict(self.given),
            "resolved": asdict(settings),
            "fingerprint": self.prepared.fingerprint,
        }
        saving = Saving(folder.checkpoint, settings.checkpoint_every, identity, recording)
        board = TensorBoardLogger(folder.path, "", folder.tensorboard.name, default_hp_metric=False)
        trainer = build_trainer(
            settings,
            [stepping, averaging, progress, recording, selection, *callbacks, saving],
            [board, *loggers],
            validate=self.data.valid is not None,
        )
        with folder.locked() if trainer.is_global_zero else nullcontext():
            if self.done:
                log.info(f"The run in {settings.out} is finished. Raise its length to train on.")
            else:
                self._fit(trainer)
            if not trainer.is_global_zero:
                return None
            if not folder.metrics_json.is_file():
                self._finish(trainer.strategy.root_device)
            return dict(json.loads(folder.metrics_json.read_text(encoding="utf-8")))

    def _load_init(self) -> Model | None:
        if self.given.init is None:
            return None
        init = load_model(self.given.init)
        if Path(init.origin).resolve() == self.folder.model.resolve():
            raise InputError(f"out={self.given.out} would replace init=. Choose another out=.")
        return init

    def _data(self) -> Intervals:
        settings, prepared = self.settings, self.prepared
        assert settings.batch_tokens and settings.validate_every and settings.workers is not None
        valid = None if settings.one_batch else prepared.valid
        return Intervals(
            train=self.task.examples(prepared, prepared.train, settings.seed),
            valid=None if valid is None else self.task.examples(prepared, valid, settings.seed),
            plan=Plan(prepared.train.lengths, settings.batch_tokens, settings.seed),
            steps=self.steps,
            validate_every=settings.validate_every,
            one_batch=settings.one_batch,
            workers=settings.workers,
        )

    def _fit(self, trainer: Trainer) -> None:
        settings, folder = self.settings, self.folder
        assert settings.batch_tokens and settings.micro_batch_tokens
        at_once = trainer.world_size * settings.micro_batch_tokens
        trainer.accumulate_grad_batches = math.ceil(settings.batch_tokens / at_once)
        if trainer.is_global_zero:
            config = _CONFIG_HEADING + yaml.safe_dump(
                asdict(settings), sort_keys=False, allow_unicode=True
            )
            if self.earlier is None:
                folder.start_anew(settings.overwrite, config)
            write_text(folder.config, config)
            folder.metrics_json.unlink(missing_ok=True)
            self._announce(trainer)
        resume_from = None if self.earlier is None else folder.checkpoint
        self.earlier = None  # frees the file, which the next save replaces
        with explaining_failures(settings):
            trainer.fit(self.task, datamodule=self.data, ckpt_path=resume_from, weights_only=True)

    def _announce(self, trainer: Trainer) -> None:
        settings = self.settings
        log.info(
            f"Training {self.weights:,} weights for {self.steps:,} steps of "
            f"{settings.batch_tokens:,} tokens ({self.steps / self.data.plan.steps_in_a_pass:.3g} "
            f"passes) with {settings.optimizer.name}, on {trainer.world_size} x "
            f"{settings.trainer['accelerator']} in {settings.trainer['precision']}."
        )
        if self.earlier is not None:
            log.info(f"Going on from step {self.earlier['global_step']:,}.")

    def _finish(self, device: torch.device) -> None:
        """Score the saved model as `evaluate` would. All else comes from the checkpoint."""
        checkpoint = read_checkpoint(self.folder.checkpoint, lazily=True)
        states = checkpoint["callbacks"]
        rows, scores = states["Recording"]["rows"], {}
        if self.data.valid is not None:
            model = load_model(self.folder.model)
            model.network.to(device)
            scores = self.task_type(model).score_split(self.prepared, self.data.valid.split)
        draw_curves(rows, self.task.monitor, self.folder.curves)
        metrics = scores | {
            "train_loss": rows[-1]["train_loss"],
            "steps": checkpoint["global_step"],
            "best_step": states["Selection"]["best_step"],
            "train_seconds": rows[-1]["seconds"],
            "tokens_per_second": rows[-1]["tokens_per_second"],
        }
        write_text(self.folder.metrics_json, json.dumps(metrics, indent=2) + "\n")
