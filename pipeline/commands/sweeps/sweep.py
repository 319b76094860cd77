"""Hydra's sweeper chooses the runs, and its launcher decides where they go."""

import os
import random
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hydra.errors import HydraException
from omegaconf import DictConfig, open_dict
from omegaconf.errors import OmegaConfBaseException

from heedful.pipeline.commands.hydra.command_line import CommandLine, parsed
from heedful.pipeline.commands.hydra.files import resolved
from heedful.pipeline.commands.hydra.internals import multirun
from heedful.pipeline.commands.output.log import logging_to_standard_error
from heedful.pipeline.commands.sweeps.jobs import FAILED_TRIALS, Jobs, sweep_config
from heedful.pipeline.commands.sweeps.launcher import ScoringLauncher
from heedful.pipeline.commands.sweeps.search import set_up_search
from heedful.pipeline.commands.sweeps.table import table_of
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.writing import refuse_others

# What sweepers write into out=, with words that tell each from a user's file of that name.
_SWEEPERS_FILES = {"multirun.yaml": b"output: heedful", "optimization_results.yaml": b"best_"}


def sweep(line: CommandLine) -> int:
    """Each run gets a folder under out=, named by its values. Gives the worst exit status."""
    random.seed(0)  # shuffle() and Optuna's grid draw from it, and must repeat with the command
    line, swept, firsts = _without_sweeps(line.with_overrides("hydra.mode=MULTIRUN"))
    draft = line.with_overrides(*swept).compose(Settings, draft=True)
    line.check_hydra(draft)
    if (out := resolved(draft, "out")) in (None, ""):
        raise InputError("--multirun needs out=, the folder that gets a folder for each run.")
    folder = Path(str(out)).expanduser()
    config = sweep_config(draft, folder)
    searches = not config.hydra.sweeper._target_.endswith(".BasicSweeper")
    _refuse_tasks_that_would_collide(config, searches)
    with open_dict(config):
        for key, value in dict(params := config.hydra.sweeper.get("params") or {}).items():
            if key.lstrip("+") in line.keys:  # the command line has the last word
                del params[key]
            elif choices := _choices(line, key, str(value)):
                params[key] = ",".join(choices)

    submitted = "submitit" in config.hydra.launcher._target_
    jobs = Jobs(line, folder, searches=searches, submitted=submitted)
    maximizes = searches and set_up_search(config.hydra.sweeper, line.with_overrides(*firsts))
    if resolved(draft, "overwrite") is True and not line.shown:
        shutil.rmtree(folder / FAILED_TRIALS, ignore_errors=True)
    launcher = ScoringLauncher(jobs, maximizes)
    plugins_log = logging_to_standard_error("hydra_plugins", always=True)
    try:
        with _keeping_users_files(folder), _explaining(), plugins_log:
            multirun(config, swept, jobs, jobs.run, launcher.around)
    finally:
        if launcher.runs and all(os.environ.get(n, "0") == "0" for n in ("RANK", "SLURM_PROCID")):
            print(f"\n{table_of(launcher.runs)}", file=sys.stderr)
    return max((run.status for run in launcher.runs), default=0)


def _without_sweeps(line: CommandLine) -> tuple[CommandLine, list[str], list[str]]:
    """What all runs share, the overrides that have several values, and their first values."""
    swept, firsts, literal = [], [], line.literal(Settings)
    for key in [key for key in line.values if key not in literal]:
        signed, value = line.signs[key] + key, line.values[key]
        choices = _choices(line, signed, value)
        if len(choices) == 1:
            line.values[key] = choices[0]
        elif parsed(signed, value).is_sweep_override():
            swept.append(f"{signed}={','.join(choices) or value}")
            firsts += [f"{signed}={first}" for first in choices[:1]]
            del line.values[key]
    return line, swept, firsts


def _choices(line: CommandLine, key: str, value: str) -> list[str]:
    """A sweep's values spelled out, since Optuna's plugin takes a range() with its end, and no
    glob(). A plain value or an interval has none."""
    override = parsed(key, value)
    if not override.is_discrete_sweep():
        return []
    override.config_loader = line.files.loader
    if not (choices := list(override.sweep_string_iterator())):
        raise InputError(f"{key}={value} names no value.")
    return choices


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
