"""heedful train"""

import logging
import sys
import time
from functools import partial
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from heedful.pipeline.commands.hydra.command_line import CommandLine
from heedful.pipeline.commands.hydra.presets import as_written, default_settings, task_class
from heedful.pipeline.commands.hydra.train_settings import asks_for_a_sweep, settings_and_data
from heedful.pipeline.commands.main import importing_quickly
from heedful.pipeline.commands.output.scores import print_scores
from heedful.pipeline.training.interrupted import Interrupted
from heedful.preprocessing.errors import InputError

log = logging.getLogger(__name__)


def run(line: CommandLine) -> int:
    if asks_for_a_sweep(line):
        from heedful.pipeline.commands.sweeps.sweep import sweep

        return sweep(line)
    try:
        metrics = _trained(line)
    except Interrupted as ending:
        print(ending, file=sys.stderr)
        return ending.status
    if metrics is not None:
        print_scores(metrics)
    return 0


def metrics_of(line: CommandLine) -> dict[str, Any] | None:
    if asks_for_a_sweep(line):
        raise InputError("--multirun is for the command line. Add hydra.mode=RUN for one run.")
    return _trained(line)


def _trained(line: CommandLine) -> dict[str, Any] | None:
    started = time.monotonic()
    settings, prepared, chooses_a_model = settings_and_data(line)
    with importing_quickly():
        from heedful.pipeline.ops.hardware import tune_process
        from heedful.pipeline.training.choices import sizes_for, with_earlier_data
        from heedful.pipeline.training.run import Run

    tune_process()
    task = task_class("task", prepared.task, settings.task["_target_"])
    sizes = []
    if settings.init is None and not chooses_a_model:
        sizes = sizes_for(settings, task, prepared, partial(as_written, "model"))
    elif not (settings.mix or "mix" in line.keys or line.files.root_sets("mix")):
        settings = with_earlier_data(settings, task, prepared)
    training = Run(settings, task, prepared, started, sizes)
    for key in line.keys.intersection(training.unread):
        log.warning(f"{key} has no effect with these settings and this data.")
    callbacks, loggers = _built(settings.callbacks), _built(settings.loggers)
    return training.train(callbacks, loggers, default_settings(prepared.task))


def _built(configs: dict[str, Any]) -> list[Any]:
    for name, config in configs.items():
        if not isinstance(config, dict) or "_target_" not in config:
            raise InputError(f"The callback or logger '{name}' needs a _target_, its class.")
    try:
        return [instantiate(config, _convert_="all") for config in configs.values()]
    except InstantiationException as error:
        raise InputError(" ".join(str(error).split())) from error
