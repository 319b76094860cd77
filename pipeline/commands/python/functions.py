"""The commands as Python functions. They take the command line's settings."""

import csv
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from heedful.pipeline.commands.hydra.command_line import CommandLine
from heedful.pipeline.commands.output.log import logging_to_standard_error
from heedful.pipeline.training.interrupted import Interrupted
from heedful.preprocessing.errors import InputError

log = logging.getLogger(__name__)


@contextmanager
def _as_a_library() -> Iterator[None]:
    limit = csv.field_size_limit()  # the readers raise it
    try:
        with logging_to_standard_error(always=False):
            yield
    finally:
        csv.field_size_limit(limit)


@_as_a_library()
def prepare(*overrides: str, **settings: object) -> Path:
    """`heedful prepare`. Gives the prepared folder."""
    from heedful.pipeline.commands.prepare import stage_of
    from heedful.preprocessing.prepare import prepare as write_folder

    with _tables_as_files(settings) as files:
        stage = stage_of(_line("prepare", overrides, settings | files))
        summary = write_folder(stage)
    for name, file in files.items():
        summary = summary.replace(str(file), name)
    log.info(summary)
    return Path(str(stage.out)).expanduser()


@_as_a_library()
def train(*overrides: str, **settings: object) -> dict[str, Any] | None:
    """`heedful train`. Gives the content of metrics.json, or None on all ranks but the first."""
    from pytorch_lightning.utilities.seed import isolate_rng

    from heedful.pipeline.commands.train import metrics_of
    from heedful.pipeline.ops.hardware import keeping_floating_point_mode

    try:
        with isolate_rng(), keeping_floating_point_mode():
            return metrics_of(_line("train", overrides, settings))
    except Interrupted as stop:
        if stop.status == 128 + signal.SIGINT:
            raise KeyboardInterrupt(str(stop)) from None
        print(stop, file=sys.stderr)
        raise SystemExit(stop.status) from None


@_as_a_library()
def evaluate(*overrides: str, **settings: object) -> dict[str, Any]:
    """`heedful evaluate`. Gives the scores."""
    from heedful.pipeline.commands.evaluate import scores_of
    from heedful.pipeline.ops.hardware import keeping_floating_point_mode

    with keeping_floating_point_mode(), _tables_as_files(settings) as files:
        return scores_of(_line("evaluate", overrides, settings | files))


@contextmanager
def _tables_as_files(settings: dict[str, object]) -> Iterator[dict[str, Path]]:
    from heedful.preprocessing.storage.containers import as_file, is_table

    with ExitStack() as stack:
        files = {}
        for name in ("input", "valid_input", "exclude", "corpus"):
            if is_table(value := settings.get(name)):
                files[name] = stack.enter_context(as_file(value, name))
            elif not isinstance(value, str | PathLike | None):
                raise InputError(
                    f"{name}= takes a path, a DataFrame, a Dataset or a list of dicts with at "
                    f"least one row, and this is a {type(value).__name__}."
                )
        yield files


def _line(verb: str, overrides: tuple[str, ...], settings: dict[str, object]) -> CommandLine:
    typed = (f"{key}={'null' if value is None else value}" for key, value in settings.items())
    return CommandLine(verb, [*overrides, *typed])
