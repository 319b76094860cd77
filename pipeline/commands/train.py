"""heedful train"""

import json
import logging
import sys
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from heedful.pipeline.commands.config import CommandLine, literal_keys
from heedful.pipeline.commands.presets import read_preset, read_task, task_class
from heedful.pipeline.commands.quick_start import importing_quickly
from heedful.pipeline.commands.usage import presets
from heedful.pipeline.training.interrupted import Interrupted
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder

log = logging.getLogger(__name__)

_LENGTHS = ("max_steps", "max_epochs")


def run(line: CommandLine) -> int:
    try:
        metrics = metrics_of(line)
    except Interrupted as ending:
        print(ending, file=sys.stderr)
        return ending.status
    if metrics is not None:
        print(json.dumps(metrics))
    return 0


def metrics_of(line: CommandLine) -> dict[str, Any] | None:
    if "data" not in line.values:
        line.compose("task=translation", without=literal_keys(Settings))  # names a misspelt key
        raise InputError("`heedful train` needs data=, a folder that `heedful prepare` made.")
    prepared = PreparedFolder.open(line.values["data"])
    settings = _settings(line, prepared.task)

    with importing_quickly():
        from heedful.pipeline.ops.hardware import tune_process
        from heedful.pipeline.training.run import Run

    tune_process()
    training = Run(settings, task_class("task", prepared.task, settings.task["_target_"]), prepared)
    for key in line.keys.intersection(training.unread):
        log.warning(f"{key} has no effect with these settings and this data.")
    return training.train(_built(settings.callbacks), _built(settings.loggers))


def _settings(line: CommandLine, task: str) -> Settings:
    typed = line.values
    stage = read_task(task)["prepare"]["_target_"]
    config = line.compose(f"task={task}", without=[*literal_keys(Settings), "task"])
    meant_for = config.pop("prepare")["_target_"]
    if meant_for != stage or typed.get("task", task) != task:
        key = "task" if meant_for == stage else "experiment"
        raise InputError(f"{key}={typed[key]} does not fit {typed['data']}, which is {task} data.")
    if any(f"trainer.{key}" in line.keys for key in _LENGTHS):  # either replaces an experiment's
        config["trainer"] |= {key: None for key in _LENGTHS if f"trainer.{key}" not in line.keys}
    if typed.get("init", config["init"]) not in (None, "null") and "model" not in typed:
        # The checkpoint's architecture replaces the preset's. Other keys are checked against it.
        replaced = {key for name in presets("model") for key in read_preset("model", name)}
        replaced = {key for key in replaced - {"dropout"} if f"model.{key}" not in line.keys}
        if "_target_" in config["model"]:
            replaced |= {key for key in config["model"] if f"model.{key}" not in line.keys} - {
                "dropout"
            }
        config["model"] = {k: v for k, v in config["model"].items() if k not in replaced}
    return line.typed(Settings, config)


def _built(configs: dict[str, Any]) -> list[Any]:
    for name, config in configs.items():
        if not isinstance(config, dict) or "_target_" not in config:
            raise InputError(f"The callback or logger '{name}' needs a _target_, its class.")
    try:
        return [instantiate(config, _convert_="all") for config in configs.values()]
    except InstantiationException as error:
        raise InputError(" ".join(str(error).split())) from error
