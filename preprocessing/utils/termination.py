"""SIGTERM and SIGHUP as an exception, so that they clean up as Ctrl-C does."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

TERMINATION_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


class Terminated(SystemExit):
    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status


@contextmanager
def cleaning_up_on_termination() -> Iterator[None]:
    """A program that handles or ignores a signal, as under nohup, keeps its own way."""
    taken = []
    if threading.current_thread() is threading.main_thread():
        taken = [each for each in TERMINATION_SIGNALS if signal.getsignal(each) == signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, _terminate)
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _terminate(number: int, frame: object) -> None:
    if number != signal.SIGTERM:  # the shell and the kernel each send a hang-up
        signal.signal(number, signal.SIG_IGN)
    raise Terminated(128 + number)
