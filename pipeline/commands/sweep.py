"""--multirun: Hydra's sweeper chooses the runs, and its launcher decides where they go."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict
from omegaconf.errors import OmegaConfBaseException

from heedful.pipeline.commands.config import CommandLine, parsed, resolved
from heedful.pipeline.commands.config_files import as_hydra_1_3
from heedful.pipeline.commands.main import logging_to_standard_error
from heedful.pipeline.commands.presets import task_class
from heedful.pipeline.commands.quick_start import importing_quickly
from heedful.pipeline.commands.sweep_jobs import Jobs, sweep_config
from heedful.pipeline.commands.sweep_launches import Launches
from heedful.pipeline.commands.sweep_table import table_of
from heedful.pipeline.commands.train_settings import settings_and_data
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.writing import refuse_others

# What sweepers write into out=, with words that tell each from a user's file of that name.
_SWEEPERS_FILES = {"multirun.yaml": b"output: heedful", "optimization_results.yaml": b"best_"}


def sweep(line: CommandLine) -> int:
    """Each run gets a folder under out=, named by its values. Gives the worst exit status."""
    line, swept, firsts = _without_sweeps(line.with_overrides("hydra.mode=MULTIRUN"))
    outline = line.with_overrides(*swept).outline(line.literal(Settings))
    line.check_hydra(outline)
    if (out := resolved(outline, "out")) in (None, ""):
        raise InputError("--multirun needs out=, the folder that gets a folder for each run.")
    folder = Path(str(out)).expanduser()
    config = sweep_config(outline, folder)
    searches = not config.hydra.sweeper._target_.endswith(".BasicSweeper")
    _refuse_tasks_that_would_collide(config, searches)
    with open_dict(config):
        for key in list(config.hydra.sweeper.get("params") or ()):
            if key.lstrip("+") in line.keys:  # the command line has the last word
                del config.hydra.sweeper.params[key]

    jobs = Jobs(line, folder, numbered=searches)
    maximizes = _maximizes(config, line.with_overrides(*firsts)) if searches else None
    launches = Launches(jobs, maximizes)
    try:
        with _keeping_users_files(folder), _explaining(), as_hydra_1_3():
            _run_sweeper(config, launches, swept)
    finally:
        if launches.runs and all(os.environ.get(n, "0") == "0" for n in ("RANK", "SLURM_PROCID")):
            print(f"\n{table_of(launches.runs)}", file=sys.stderr)
    return max((run.status for run in launches.runs), default=0)


@logging_to_standard_error("hydra_plugins", always=True)
def _run_sweeper(config: DictConfig, launches: Launches, swept: list[str]) -> None:
    """Hydra's `multirun`, with `launches` between the sweeper and its launcher."""
    callbacks, name = Callbacks(config), config.hydra.job.config_name
    callbacks.on_multirun_start(config=config, config_name=name)
    sweeper = Plugins.instance().instantiate_sweeper(
        config=config,
        hydra_context=HydraContext(launches.jobs, callbacks),
        task_function=launches.jobs.run,
    )
    inner: Any = getattr(sweeper, "sweeper", sweeper)  # plugins load their work lazily
    launches.launcher, inner.launcher = inner.launcher, launches
    sweeper.sweep(arguments=swept)
    callbacks.on_multirun_end(config=config, config_name=name)


def _without_sweeps(line: CommandLine) -> tuple[CommandLine, list[str], list[str]]:
    """What all runs share, the overrides that have several values, and their first values."""
    swept, firsts, literal = [], [], line.literal(Settings)
    for key in [key for key in line.values if key not in literal]:
        signed, value = line.signs[key] + key, line.values[key]
        override = parsed(signed, value)
        if override.is_discrete_sweep():
            override.config_loader = line.files.loader  # for glob(), which not all sweepers know
            if not (choices := list(override.sweep_string_iterator())):
                raise InputError(f"{key}={value} names no value.")
            if len(choices) == 1:
                line.values[key] = choices[0]
                continue
            firsts.append(f"{signed}={choices[0]}")
            value = ",".join(choices) if value.startswith("glob(") else value
        if override.is_sweep_override():
            swept.append(f"{signed}={value}")
            del line.values[key]
    return line, swept, firsts


def _maximizes(config: DictConfig, line: CommandLine) -> bool:
    """Turns a search towards the better scores. A sweeper with no direction gets a cost."""
    sweeper = config.hydra.sweeper
    if "direction" not in sweeper:
        return False
    high = True
    with suppress(InputError):  # the check before the launch will name it
        settings, prepared = settings_and_data(line)
        if prepared.valid is None:
            high = False  # by the training loss
        elif settings.monitor is not None:
            high = not settings.monitor.endswith("loss")
        else:
            with importing_quickly():  # where it depends on the data, it is never a loss
                high = (
                    task_class("task", prepared.task, settings.task["_target_"]).monitor != "loss"
                )
    wanted = "maximize" if high else "minimize"
    given = sweeper.direction  # the plugin's default is an enum, and a user's value is not
    if not isinstance(given, Enum) and given != wanted:
        raise InputError(
            f"hydra.sweeper.direction={given} does not fit the score that the runs monitor, which "
            f"is to {wanted}. Leave it out, and choose the score with monitor=."
        )
    sweeper.direction = wanted
    return high


def _refuse_tasks_that_would_collide(config: DictConfig, searches: bool) -> None:
    launcher = config.hydra.launcher
    if launcher._target_.endswith(".LocalLauncher") and launcher.tasks_per_node > 1:
        raise InputError(
            "The tasks of submitit_local are no ranks. Give trainer.devices=N in place of "
            "hydra.launcher.tasks_per_node."
        )
    copies = max(int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS"))
    if copies > 1 and (searches or not launcher._target_.endswith(".BasicLauncher")):
        raise InputError(
            f"Each of these {copies} processes would make a sweep of its own. With hydra/sweeper "
            "or hydra/launcher, start the command once, without srun or torchrun."
        )


@contextmanager
def _keeping_users_files(folder: Path) -> Iterator[None]:
    """And a sweep that is refused leaves no folder."""
    others = [
        name
        for name, words in _SWEEPERS_FILES.items()
        if (file := folder / name).is_symlink()
        or (file.is_file() and file.stat().st_size and words not in file.read_bytes())
    ]
    refuse_others(folder, others)
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        yield
    except Exception:
        with suppress(OSError):
            if made and {file.name for file in folder.iterdir()} <= _SWEEPERS_FILES.keys():
                (folder / "multirun.yaml").unlink(missing_ok=True)
                for each in made:
                    each.rmdir()
        raise


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, RuntimeError, ValueError) as error:
        hint = " Add hydra/sweeper=optuna." if "INTERVAL_SWEEP" in str(error) else ""
        raise InputError(
            f"The sweep cannot go on: {str(error).strip().rstrip('.')}.{hint}"
        ) from error
