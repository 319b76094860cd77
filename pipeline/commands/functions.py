"""The commands as Python functions. They take the command line's settings."""

import signal
import sys
from pathlib import Path
from typing import Any

from heedful.pipeline.commands.config import CommandLine
from heedful.pipeline.commands.main import log_to_standard_error
from heedful.pipeline.training.interrupted import Interrupted


def prepare(*overrides: str, **settings: object) -> Path:
    """`heedful prepare`. Gives the prepared folder."""
    from heedful.pipeline.commands.prepare import stage_of
    from heedful.preprocessing.prepare import prepare as write_folder

    stage = stage_of(_line("prepare", overrides, settings))
    write_folder(stage)
    return Path(str(stage.out)).expanduser()


def train(*overrides: str, **settings: object) -> dict[str, Any] | None:
    """`heedful train`. Gives the content of metrics.json, or None on all ranks but the first."""
    from heedful.pipeline.commands.train import metrics_of

    try:
        return metrics_of(_line("train", overrides, settings))
    except Interrupted as stop:
        if stop.status == 128 + signal.SIGINT:
            raise KeyboardInterrupt(str(stop)) from None
        print(stop, file=sys.stderr)
        raise SystemExit(stop.status) from None


def evaluate(*overrides: str, **settings: object) -> dict[str, Any]:
    """`heedful evaluate`. Gives the scores."""
    from heedful.pipeline.commands.evaluate import scores_of

    return scores_of(_line("evaluate", overrides, settings))


def _line(verb: str, overrides: tuple[str, ...], settings: dict[str, object]) -> CommandLine:
    log_to_standard_error()
    typed = (f"{key}={'null' if value is None else value}" for key, value in settings.items())
    return CommandLine(verb, [*overrides, *typed])
