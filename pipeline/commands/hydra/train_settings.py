"""The settings of `heedful train`. The data sets the task, and the task chooses presets."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

import yaml
from hydra.types import RunMode

from heedful.pipeline.commands.hydra.command_line import CommandLine
from heedful.pipeline.commands.hydra.files import resolved
from heedful.pipeline.commands.hydra.presets import (
    default_settings,
    keys_of_presets,
    read_preset,
    task_target,
)
from heedful.pipeline.commands.usage import presets
from heedful.pipeline.training.settings import CONFIG_HEADING, Settings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder

_LENGTHS = ("max_steps", "max_epochs")


def asks_for_a_sweep(line: CommandLine) -> bool:
    if "hydra.mode" in line.hydra or not line.may_set_hydra:
        return line.hydra.get("hydra.mode") == "MULTIRUN"
    return bool(line.compose(Settings, draft=True).hydra.mode == RunMode.MULTIRUN)


class Request(NamedTuple):
    settings: Settings
    data: PreparedFolder
    chooses_a_model: bool


def settings_and_data(line: CommandLine) -> Request:
    data = line.values.get("data")
    if data is None:
        data = resolved(line.compose(Settings, draft=True), "data")
    if data is None:
        line.with_overrides("task=translation").compose(Settings)  # names a misspelt key
        raise InputError("`heedful train` needs data=, a folder that `heedful prepare` made.")
    prepared = PreparedFolder.open(str(data))
    task = prepared.task
    stage = task_target("prepare", task)
    composed = line.with_overrides(f"task={task}").compose(Settings)
    config = resolved(composed)
    if "overwrite" not in line.keys and line.files.root_starts_with(CONFIG_HEADING):
        config["overwrite"] = False  # that was for the run before the one that this file describes
    fits = config.pop("prepare")["_target_"] == stage
    if not fits or line.values.get("task", task) != task:
        key = "task" if fits else "experiment"
        chosen = f"{key}={line.values[key]}" if key in line.values else "The YAML file"
        raise InputError(f"{chosen} does not fit {data}, which is {task} data.")
    untyped = [key for key in _LENGTHS if f"trainer.{key}" not in line.keys]
    if len(untyped) < len(_LENGTHS) or ("minutes" in line.keys and config["minutes"]):
        config["trainer"] |= dict.fromkeys(untyped)  # a typed length replaces an experiment's
    own = line.files.own_group("model")
    preset = composed.hydra.runtime.choices.get("model")
    if "network" in own and "model" not in line.keys and own["network"] != _network(preset):
        # A whole model, as in a run's config.yaml, which the preset's other keys would not fit.
        kept = [key for key in config["model"] if key in own or f"model.{key}" in line.keys]
        config["model"] = {key: config["model"][key] for key in kept}
    experiment = composed.hydra.runtime.choices.get("experiment")
    chooses = _chooses_a_model(line, config["model"], task) or bool(own.keys() - {"dropout"})
    chooses = chooses or line.files.name_a_model(task, experiment)
    if config["init"] is None and not (chooses or "init" in line.keys):
        config["init"] = _default_init(prepared, config)
    if config["init"] not in (None, "null") and "model" not in line.keys:
        config["model"] = _beside_init(config["model"], line)
    return Request(line.typed(Settings, config, composed), prepared, chooses)


def _chooses_a_model(line: CommandLine, model: dict[str, Any], task: str) -> bool:
    """On the command line, or through an experiment."""
    typed = {key.partition(".")[0] for key in line.keys - {"model.dropout"}}
    is_default = model | {"dropout": None} == default_settings(task)["model"] | {"dropout": None}
    return "model" in typed or not is_default


def _default_init(prepared: PreparedFolder, config: dict[str, Any]) -> str | None:
    """A run that is there goes on as it began."""
    if prepared.checkpoint is not None and not config["overwrite"]:
        with suppress(OSError, ValueError, yaml.YAMLError):
            stored = Path(str(config["out"]), "config.yaml").expanduser().read_text("utf-8")
            if stored.startswith(CONFIG_HEADING):
                return cast(str | None, yaml.safe_load(stored)["init"])
    return prepared.checkpoint


def _network(preset: str) -> str | None:
    return read_preset("model", preset).get("network") if preset in presets("model") else None


def _beside_init(model: dict[str, Any], line: CommandLine) -> dict[str, Any]:
    """The checkpoint's architecture replaces the preset's. Other keys are checked against it."""
    replaced = model.keys() if "_target_" in model else keys_of_presets("model")
    return {
        key: value
        for key, value in model.items()
        if key not in replaced or key == "dropout" or f"model.{key}" in line.keys
    }
