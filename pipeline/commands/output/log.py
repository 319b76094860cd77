"""The log, on standard error."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any, TextIO, cast


@contextmanager
def logging_to_standard_error(name: str = "heedful", *, always: bool) -> Iterator[None]:
    """Unless `always`, a caller who has set up logging gets the records there instead."""
    logger, handler = logging.getLogger(name), _StandardError()
    level = logger.level
    if always or not logger.hasHandlers():
        logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    stream = sys.stderr or open(os.devnull, "w")  # noqa: PTH123, SIM115  (after 2>&- it is None)
    try:
        with redirect_stderr(cast(TextIO, _Lossy(stream))):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


class _StandardError(logging.Handler):
    """Looks the stream up each time, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        first_rank = all(
            os.environ.get(name, "0") == "0" for name in ("LOCAL_RANK", "SLURM_LOCALID")
        )
        if first_rank:
            prefix = "Warning: " if record.levelno >= logging.WARNING else ""
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)


class _Lossy:
    """A closed pipe, a full disk or a lost terminal costs the line or the bar, and no work."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
