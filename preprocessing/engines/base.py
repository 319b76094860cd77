"""What an engine offers, as the one that has no workers."""

import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TypeVar

from heedful.preprocessing.errors import InputError

T = TypeVar("T")
R = TypeVar("R")


class EngineError(InputError):
    """The workers failed, and not the input: the same command may well succeed."""


class Engine:
    """A task's function, item and result are small and picklable. All else lies in files."""

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """The results in order. A task may run twice, even at once."""
        return map(function, items)

    def require(self, paths: Sequence[Path]) -> None:
        """Refuse a worker that cannot see these absolute paths."""

    def close(self) -> None:
        """Start no further task."""


@cache
def code_version() -> str:
    """Of the code that writes shards. A release's number would miss an edited checkout."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    source = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    libraries = (f"{name} {metadata.version(name)}" for name in ("tokenizers", "sentencex"))
    return "source {} on Python {}.{}, {}, {}".format(
        source[:12], *sys.version_info[:2], *libraries
    )
