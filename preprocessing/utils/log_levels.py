"""Quieting another library's loggers for a while."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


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
