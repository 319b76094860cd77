"""Writing so that a crash or a full disk never leaves half a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from heedful.preprocessing.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write, which takes the place of `path` once it is whole and on the disk."""
    target = path.resolve()
    partial = target.with_name(f".{target.name}.partial")  # a rename needs one file system
    with reporting_failure_to_write(path):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            with suppress(OSError):
                partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


@contextmanager
def reporting_failure_to_write(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Check the path, its permissions "
            "and the free space, then run the command again."
        ) from error
