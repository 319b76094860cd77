"""Quieting loggers for a while."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_held: ContextVar[list[str] | None] = ContextVar("held", default=None)


@contextmanager
def at_log_level(level: int, *names: str) -> Iterator[None]:
    """The caller's levels come back afterwards."""
    earlier = {logger: logger.level for logger in map(logging.getLogger, names)}
    try:
        for logger in earlier:
            logger.setLevel(level)
        yield
    finally:
        for logger, its_level in earlier.items():
            logger.setLevel(its_level)


@contextmanager
def holding_warnings() -> Iterator[list[str]]:
    """Our own, of this thread, go into the list: a worker's log is not where the user looks."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("heedful."):
            logging.getLogger(name).addFilter(_unless_held)
    held: list[str] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


def _unless_held(record: logging.LogRecord) -> bool:
    if (held := _held.get()) is None or record.levelno < logging.WARNING:
        return True
    held.append(record.getMessage())
    return False
