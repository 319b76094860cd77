"""heedful train"""

import json
import sys
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_class, instantiate

from heedful.pipeline.commands.config import CommandLine, literal_keys
from heedful.pipeline.commands.presets import read_task
from heedful.pipeline.training.interrupted import Interrupted
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder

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

    from heedful.pipeline.training.hardware import tune_process
    from heedful.pipeline.training.run import Run

    tune_process()
    training = Run(settings, get_class(settings.task["_target_"]), prepared)
    return training.train(_built(settings.callbacks), _built(settings.loggers))


def _settings(line: CommandLine, task: str) -> Settings:
    typed = line.values
    stage = read_task(task)["prepare"]["_target_"]
    config = line.compose(f"task={task}", without=[*literal_keys(Settings), "task"])
    meant_for = config.pop("prepare")["_target_"]
    if meant_for != stage or typed.get("task", task) != task:
        key = "task" if meant_for == stage else "experiment"
        raise InputError(f"{key}={typed[key]} does not fit {typed['data']}, which is {task} data.")
    if any(f"trainer.{key}" in typed for key in _LENGTHS):  # either replaces an experiment's length
        config["trainer"] |= {key: None for key in _LENGTHS if f"trainer.{key}" not in typed}
    if typed.get("init", config["init"]) not in (None, "null") and "model" not in typed:
        preset = config["model"].items()  # the checkpoint's architecture replaces it
        config["model"] = {k: v for k, v in preset if f"model.{k}" in typed or k == "dropout"}
    settings = line.typed(Settings, config)
    settings.check()
    return settings


def _built(configs: dict[str, Any]) -> list[Any]:
    for name, config in configs.items():
        if not isinstance(config, dict) or "_target_" not in config:
            raise InputError(f"The callback or logger '{name}' needs a _target_, its class.")
    try:
        return [instantiate(config, _convert_="all") for config in configs.values()]
    except InstantiationException as error:
        raise InputError(" ".join(str(error).split())) from error
