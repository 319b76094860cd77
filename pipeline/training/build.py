"""From settings and a prepared folder to a recipe, a task and its batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.model import Model
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.schema import checked
from heedful.pipeline.tasks.base import Task, TaskConfig
from heedful.pipeline.training.data.batch_plan import BatchPlan
from heedful.pipeline.training.data.loaders import TrainingData
from heedful.pipeline.training.data.mixing import Mixed, MixedPlan, own_tokens, require_positions
from heedful.pipeline.training.data.plan_in_runs import PlanInRuns
from heedful.pipeline.training.devices.sharding import recompute_activations
from heedful.pipeline.training.initialising.freezing import freeze
from heedful.pipeline.training.initialising.new_model import (
    architecture_for,
    inherited_settings,
    new_model,
)
from heedful.pipeline.training.initialising.output_layer import fit_output_layer
from heedful.pipeline.training.recipe import Recipe
from heedful.pipeline.training.settings import OptimizerSettings, Settings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.joined import JoinedSplit
from heedful.preprocessing.storage.prepared import PreparedFolder


@dataclass
class RunBuilder:
    """For `heedful train`, and for a user's own Trainer."""

    given: Settings
    task_type: type[Task]
    prepared: PreparedFolder
    mix: Sequence[Mixed] = ()
    init: Model | None = None
    inherited: dict[str, Any] = field(default_factory=dict)  # settings of the model, from `init`
    left_out: Sequence[list[int]] = ()  # of the training records, for `prepared` and each of `mix`

    def load_init(self) -> None:
        """A resumed run does without."""
        if (name := self.given.init) is None:
            return
        if (
            name == self.prepared.checkpoint
            and Path(name).is_absolute()
            and not Path(name).exists()
        ):
            raise InputError(
                f"{self.prepared.path} has the vocabulary of {name}, which is gone. Name its new "
                "place with init=, or start from random weights with model=."
            )
        self.init = load_model(name)
        fit_output_layer(self.init, self.prepared, self.architecture)
        self.inherited = inherited_settings(self.init, self.prepared)

    @cached_property
    def architecture(self) -> Architecture:
        architecture = architecture_for(self.task_type, self.prepared, self.given.model, self.init)
        require_positions(architecture, self.mix)
        return architecture

    def recipe(
        self, *, steps_a_minute: float | None = None, open_ended: bool = False, **settings: Any
    ) -> Recipe:
        """Of a new run, as if these `settings` had been given too."""
        return Recipe.of(
            replace(self.given, **settings),
            self.task_type,
            self.prepared,
            self.architecture,
            self.mix,
            steps_a_minute=steps_a_minute,
            open_ended=open_ended,
        )

    def resumed_recipe(self, run: dict[str, Any]) -> Recipe:
        """`run` is the checkpoint's entry, with what `filled_in` gave when it was saved."""
        given, stored, trainer = self.given, run["resolved"], self.given.trainer
        self.architecture, self.inherited = Architecture.of(stored["model"]), run["inherited"]
        self.left_out = run["left_out"]
        if given.minutes and not run["steps_a_minute"]:
            raise InputError(
                f"{given.out} holds a run that began without minutes=. Make it longer with "
                "trainer.max_steps, choose another out=, or add overwrite=true to start anew."
            )
        if not (trainer.max_steps or trainer.max_epochs or given.minutes):
            trainer = replace(trainer, max_steps=stored["trainer"]["max_steps"])
        kept = {key: stored[key] for key in ("batch_tokens", "shuffle")}
        optimizer = checked(OptimizerSettings, stored["optimizer"])
        return replace(
            self.recipe(steps_a_minute=run["steps_a_minute"], trainer=trainer, **kept),
            architecture=self.architecture,
            task=stored["task"],
            optimizer=replace(optimizer, lr=given.optimizer.lr or optimizer.lr),  # a branch's own
            schedule=replace(given.schedule, warmup=int(stored["schedule"]["warmup"])),
            validate_every=stored["validate_every"],
        )

    def task(self, recipe: Recipe) -> Task:
        """At step 0, but for `start_embeddings`, which takes seconds."""
        given = self.given
        model = new_model(self.task_type, self.prepared, recipe.architecture, self.init, given.seed)
        model.settings |= self.inherited
        task = self.task_type(model, self._task_config(recipe))
        if given.freeze is not None:
            freeze(task.network, given.freeze)
        if given.trainer.activation_checkpointing:
            recompute_activations(task.network)
        return task

    def corpus(self, task: Task, recipe: Recipe) -> TrainingData:
        data, mix, seed = self.prepared, self.mix, self.given.seed
        kind = PlanInRuns if recipe.shuffle == "runs" else BatchPlan
        joined = JoinedSplit([data.train, *(each.folder.train for each in mix)], self.left_out)
        own = kind(joined.lengths_of(0), own_tokens(recipe.batch_tokens, mix), seed)
        if own.in_runs:
            joined.read_only_on_demand()
        valid = {
            name: task.examples(folder, folder.valid, seed)
            for name, folder, _ in [Mixed("", data, 0), *mix]
            if folder.valid is not None and not self.given.one_batch
        }
        return TrainingData(
            train=task.examples(data, joined if mix else data.train, seed),
            valid=valid.pop("", None),
            mixed_valid=valid,
            plan=MixedPlan(joined, own, [each.share for each in mix]) if mix else own,
        )

    def _task_config(self, recipe: Recipe) -> TaskConfig:
        options = {key: value for key, value in recipe.task.items() if key != "_target_"}
        if self.given.one_batch and "label_smoothing" in options:  # it would keep the loss from 0
            options["label_smoothing"] = 0.0
        return checked(self.task_type.config_type, options, "task.")
