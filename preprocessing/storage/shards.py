"""Tasks that each write a shard: a folder, which appears whole and outlasts a kill.

A shard's `facts` are JSON, so nothing that is found on the disk is ever unpickled.
"""

import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from heedful.preprocessing.engines.base import Engine, EngineError
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.checksums import checksum
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.log_levels import holding_warnings
from heedful.preprocessing.utils.progress import track

log = logging.getLogger(__name__)

T = TypeVar("T")
Facts = dict[str, Any]

_PREFIX = "shards-"
_MARKER = "shard.json"


class Shard(NamedTuple):
    folder: Path
    facts: Facts  # what its task returned
    sizes: dict[str, int]  # of its files

    def array(self, name: str, dtype: type = np.int64) -> Array:
        return np.fromfile(self.folder / name, dtype)


class Shards:
    """They lie beside `scratch`, under the writer's lock. Leaving the `with` ends the engine."""

    def __init__(self, engine: Engine, scratch: Path, identity: str) -> None:
        """`identity` is a hash of all that decides their content."""
        self.engine = engine
        self.scratch = scratch
        self._folder = scratch.with_name(_PREFIX + identity[:16])
        self._are_many = False  # and so worth keeping
        self._warnings: set[str] = set()

    def __enter__(self) -> "Shards":
        self.engine.require([self.scratch])
        for other in self.scratch.parent.glob(f"{_PREFIX}*"):
            if other != self._folder or other.is_symlink():
                _discard(other, self.scratch)
        if finished := sum(1 for _ in self._folder.glob("*")):
            self._are_many = True
            log.info("Going on from the %s shards that were finished.", f"{finished:,}")
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.engine.close()
        is_mistake = isinstance(error, InputError) and not isinstance(error, EngineError)
        if error is None or is_mistake or not self._are_many:
            with suppress(OSError):
                _discard(self._folder, self.scratch)
        else:
            log.info("The same command goes on from the shards in %s.", self._folder.parent)

    def run(
        self,
        step: str,
        write: Callable[[Path, T], Facts],
        items: Sequence[T],
        description: str | None = None,
    ) -> list[Shard]:
        """A shard of each item, for which `write` fills a folder. No two steps share a name."""
        self._folder.mkdir(exist_ok=True)
        self._are_many |= len(items) > 1
        folders = [self._folder / f"{step}-{number}" for number in range(len(items))]
        jobs = list(zip(folders, items, strict=True))
        markers = self.engine.map(partial(_finish, write, self.scratch), jobs)
        shown = track(markers, description, len(items)) if description and items else markers
        return [self._taken(*each) for each in zip(folders, shown, strict=True)]

    def _taken(self, folder: Path, marker: dict[str, Any]) -> Shard:
        for warning in marker["warnings"]:
            if warning not in self._warnings:  # each stretch of a file would give it
                self._warnings.add(warning)
                log.warning("%s", warning)
        if "error" in marker:
            raise InputError(marker["error"])
        return Shard(folder, marker["facts"], {n: size for n, (size, _) in marker["files"].items()})


def _finish(write: Callable[[Path, T], Facts], scratch: Path, job: tuple[Path, T]) -> Any:
    """In a worker: the marker of the shard, which is written unless it is there and sound."""
    folder, item = job
    with suppress(OSError, ValueError, LookupError, TypeError):
        marker = json.loads((folder / _MARKER).read_bytes())
        if marker["files"] == _files_in(folder):  # a crash of the machine may have cut them
            return marker
    with suppress(FileNotFoundError):
        _discard(folder, scratch)
    new = Path(tempfile.mkdtemp(dir=scratch))
    with holding_warnings() as warnings:
        try:
            facts = write(new, item)
        except InputError as error:
            return {"warnings": warnings, "error": str(error)}
    text = json.dumps({"warnings": warnings, "facts": facts, "files": _files_in(new)})
    (new / _MARKER).write_text(text, encoding="ascii")
    try:
        new.rename(folder)
    except OSError:
        if not (folder / _MARKER).exists():  # or else a worker that was given up on came first
            raise
    return json.loads(text)


def _files_in(folder: Path) -> dict[str, list[Any]]:
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != _MARKER)
    return {
        file.relative_to(folder).as_posix(): [file.stat().st_size, checksum(file, whole=True)]
        for file in files
    }


def _discard(path: Path, scratch: Path) -> None:
    """Moved first, so that a kill leaves no half of it, and no link is followed."""
    path.lstat()
    spent = Path(tempfile.mkdtemp(dir=scratch))
    path.rename(spent / path.name)
    shutil.rmtree(spent, ignore_errors=True)
