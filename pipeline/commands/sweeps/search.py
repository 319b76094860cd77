"""A sweeper that chooses its runs by the scores of the earlier ones, as Optuna does.

A search keeps no state. Its sampler is seeded, and a finished run gives its score again, so the
same command retraces its trials and goes on after the last.
"""

from contextlib import suppress
from enum import Enum

from omegaconf import DictConfig

from heedful.pipeline.commands.hydra.command_line import CommandLine
from heedful.pipeline.commands.hydra.presets import task_class
from heedful.pipeline.commands.hydra.train_settings import settings_and_data
from heedful.pipeline.commands.main import importing_quickly
from heedful.pipeline.reports.score_names import is_loss
from heedful.preprocessing.errors import InputError


def set_up_search(sweeper: DictConfig, first_run: CommandLine) -> bool:
    """Gives whether the search maximizes. A sweeper with no direction gets a cost."""
    if sweeper.get("storage") is not None:  # the plugin's Optuna 2 fails on SQLAlchemy 2
        raise InputError(
            "heedful does not use hydra.sweeper.storage. Leave it out: the runs under out= hold "
            "the search, and the same command goes on with it."
        )
    if "seed" in sweeper.get("sampler", {}) and sweeper.sampler.seed is None:
        sweeper.sampler.seed = 0
    if "direction" not in sweeper:
        return False
    maximizes = True
    with suppress(InputError):  # the check before the launch will name it
        maximizes = not is_loss(_monitor(first_run))
    wanted = "maximize" if maximizes else "minimize"
    given = sweeper.direction  # the plugin's default is an enum, and a user's value is not
    if not isinstance(given, Enum) and given != wanted:
        raise InputError(
            f"hydra.sweeper.direction={given} does not fit the score that the runs monitor, which "
            f"is to {wanted}. Leave it out, and choose the score with monitor=."
        )
    sweeper.direction = wanted
    return maximizes


def _monitor(line: CommandLine) -> str:
    settings, prepared, _ = settings_and_data(line)
    if prepared.valid is None:
        return "train_loss"
    if settings.monitor is not None:
        return settings.monitor
    with importing_quickly():  # if the data makes a run choose by loss, the launcher negates it
        return str(task_class("task", prepared.task, settings.task["_target_"]).monitor)
