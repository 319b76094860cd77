"""The `heedful` program: choose the command, and turn a user's mistake into one message."""

import difflib
import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module, metadata

from heedful.pipeline.commands.output.log import logging_to_standard_error
from heedful.pipeline.commands.usage import COMMANDS, command_help, overview
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.utils.termination import Terminated, cleaning_up_on_termination

HELP = ("--help", "-h", "help")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status. sys.argv stays whole: DDP starts ranks from it."""
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: PTH123, SIM115  (after >&- it is None)
    with logging_to_standard_error(always=True):
        status = _status_of(list(sys.argv[1:] if arguments is None else arguments))
    if arguments is None and status > 128:
        # The run is saved. Once a rank has left, srun would end the rest and report 143.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and change the status
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return status


def _status_of(arguments: list[str]) -> int:
    try:
        with cleaning_up_on_termination():
            status = _dispatch(arguments)
            if status == 0:
                sys.stdout.flush()
        return status
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Terminated as ending:
        return ending.status
    except BrokenPipeError:  # as under `| head`
        return 141
    except OSError as error:
        print(f"{error}. Check the paths, their permissions and the free space.", file=sys.stderr)
        return 2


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
        from heedful.pipeline.commands.hydra.command_line import CommandLine, ShowConfig

        with importing_quickly():  # only this command's module: torch alone takes seconds
            command = import_module(f"heedful.pipeline.commands.{verb}")
        try:
            status = command.run(CommandLine(verb, overrides))
        except ShowConfig as shown:
            print(shown, end="")
            return 0
        return int(status or 0)
    return 0


@contextmanager
def importing_quickly() -> Iterator[None]:
    """For a command's first imports. A program that has Lightning already is left as it is."""
    if "pytorch_lightning" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()  # modules are no garbage, and each collection would walk through all of them
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
