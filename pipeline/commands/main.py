"""The `heedful` program: choose the command, and turn a user's mistake into one message."""

import difflib
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module, metadata

from heedful.pipeline.commands.quick_start import importing_quickly
from heedful.pipeline.commands.usage import COMMANDS, command_help, overview
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.utils.termination import Terminated, cleaning_up_on_termination

HELP = ("--help", "-h", "help")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status. sys.argv stays whole: DDP starts ranks from it."""
    try:
        with logging_to_standard_error(always=True), cleaning_up_on_termination():
            status = _dispatch(list(sys.argv[1:] if arguments is None else arguments))
            sys.stdout.flush()
        if arguments is None and status > 128:
            # The run is saved. Once a rank has left, srun would end the rest and report 143.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        return status
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Terminated:
        return 128 + signal.SIGTERM
    except BrokenPipeError:  # as under `| head`
        return 141
    except OSError as error:
        print(f"{error}. Check the paths, their permissions and the free space.", file=sys.stderr)
        return 2
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # Python would complain again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _dispatch(arguments: list[str]) -> int:
    verb, *overrides = arguments or ["--help"]
    if verb == "--version":
        print(f"heedful {metadata.version('heedful')}")
    elif verb in HELP:
        print(overview())
    elif verb not in COMMANDS:
        nearest = difflib.get_close_matches(verb, COMMANDS, n=1)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        raise InputError(f"There is no command '{verb}'.{hint} Commands: {', '.join(COMMANDS)}.")
    elif any(argument in HELP for argument in overrides):
        print(command_help(verb))
    else:
        from heedful.pipeline.commands.config import CommandLine, ShowConfig

        with importing_quickly():  # only this command's module: torch alone takes seconds
            command = import_module(f"heedful.pipeline.commands.{verb}")
        try:
            status = command.run(CommandLine(verb, overrides))
        except ShowConfig as shown:
            print(shown, end="")
            return 0
        return int(status or 0)
    return 0


class _StandardError(logging.Handler):
    """Looks the stream up each time, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        first_rank = all(
            os.environ.get(name, "0") == "0" for name in ("LOCAL_RANK", "SLURM_LOCALID")
        )
        if first_rank:
            prefix = "Warning: " if record.levelno >= logging.WARNING else ""
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def logging_to_standard_error(name: str = "heedful", *, always: bool) -> Iterator[None]:
    """Unless `always`, a caller who has set up logging gets the records there instead."""
    logger, handler = logging.getLogger(name), _StandardError()
    level = logger.level
    if always or not logger.hasHandlers():
        logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
