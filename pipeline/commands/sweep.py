"""--multirun: one process for each combination of values, so that each may start its own ranks."""

import itertools
import logging
import subprocess
import sys
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from heedful.preprocessing.errors import InputError

log = logging.getLogger(__name__)

_PATHS = ("data", "out", "init", "--config-dir", "-cd")  # never swept


def sweep(verb: str, arguments: list[str]) -> int:
    """Each run gets a folder under out=, named by its values. A failed run stops no other."""
    if verb != "train":
        raise InputError("--multirun works with `heedful train` only.")
    outs = [argument[4:] for argument in arguments if argument.startswith("out=")]
    if not outs:
        raise InputError("--multirun needs out=, the folder that gets a folder for each run.")
    choices = [_choices(argument) for argument in arguments]
    worst = 0
    for chosen in itertools.product(*choices):
        swept = [one for one, among in zip(chosen, choices, strict=True) if len(among) > 1]
        out = Path(outs[-1], ",".join(swept).replace("/", "_") or "0")
        log.info(f"Running {out}")
        command = [sys.executable, "-m", "heedful", verb, *chosen, f"out={out}"]
        worst = max(worst, abs(subprocess.run(command, check=False).returncode))
    return worst


def _choices(argument: str) -> list[str]:
    key, equals, _ = argument.partition("=")
    if key in _PATHS or not equals:
        return [argument]
    try:
        override = OverridesParser.create().parse_override(argument)
        if not override.is_sweep_override():
            return [argument]
        return [f"{key}={value}" for value in override.sweep_string_iterator()]
    except HydraException as error:
        raise InputError(f"Cannot sweep {argument}: {str(error).splitlines()[0]}") from error
