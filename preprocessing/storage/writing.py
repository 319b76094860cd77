"""The one writer: a result appears whole or not at all, and replaces only what heedful wrote.

It is made in a hidden, locked folder on the file system where it will lie, and then renamed.
"""

import filecmp
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.utils.termination import cleaning_up_on_termination

_NAMES_SHOWN = 5


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write, which takes the place of `path` once it is whole and on the disk.

    A link at `path` is replaced, and what it points to is left alone.
    """
    with reporting_failure_to_write(path), working_on(path, _beside(path)) as scratch:
        partial = scratch / path.name
        yield partial
        _finish(partial, path)
        partial.replace(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


@contextmanager
def replacing_folder(
    out: Path, ours: Callable[[Path], Iterable[str]], *, last: str = ""
) -> Iterator["NewFolder"]:
    """Files to write, which together take the place of those that `ours` names in `out`.

    All else in `out` stays, and so does the folder itself: it may be a mount point, or a shell's.
    The file `last` is there only while all others are.
    """
    with reporting_failure_to_write(out):
        place = Path(os.path.realpath(out))
        if place.exists() and not place.is_dir():
            raise InputError(f"{out} is a file. Give a folder to write to.")
        work = place / ".heedful.partial" if place.exists() else _beside(place)
        with working_on(out, work) as scratch:
            new = NewFolder(out, scratch, last)
            new.settle()
            if place.exists():
                new.replaces(ours(out))
            yield new
            new.publish()


class NewFolder:
    """What is written under `path` goes to `out`.

    Into a folder that exists, files move in two steps: the earlier ones out, then the new ones in.
    So the two never mix, and after a kill between renames the next writer can tell what to do.
    """

    def __init__(self, out: Path, scratch: Path, last: str) -> None:
        self.path, self.scratch = scratch / "new", scratch
        self._shown, self._out, self._last = out, Path(os.path.realpath(out)), last
        self._leaving, self._arriving = scratch.parent / "leaving", scratch.parent / "arriving"
        self._ours: set[str] = set()
        self.path.mkdir()

    def replaces(self, names: Iterable[str]) -> None:
        files = {name: self._out / name for name in names}
        self._ours = {name for name, file in files.items() if file.is_symlink() or file.is_file()}
        self._check(self._ours)

    def file(self, name: str) -> Path:
        """Where to write `name`. A user's file in its way is refused now, and not at the end."""
        self._check([name])
        return self.path / name

    def publish(self) -> None:
        """Put in place what has been written so far."""
        names = _files_in(self.path)
        self._check(names)
        for name in names:
            _finish(self.path / name, self._out / name)
        if not self._out.exists():
            self.path.rename(self._out)
        else:
            try:
                for name in reversed(self._in_order(self._ours)):
                    with suppress(FileNotFoundError):  # the user may have removed it meanwhile
                        _move(name, self._out, self._leaving)
                self.path.rename(self._arriving)
                self.settle()
            except BaseException:
                self.settle()
                raise
            for folder in {Path(name).parent for name in self._ours} - {Path()}:
                with suppress(OSError):  # unless it is empty
                    (self._out / folder).rmdir()
        self._ours = set()
        self.path.mkdir()

    def settle(self) -> None:
        """End a replacement that has begun: forwards if the earlier files are out, or else back."""
        source = self._arriving if self._arriving.exists() else self._leaving
        names = self._in_order(_files_in(source))
        refuse_others(self._shown, filter(None, (blocked_folder(self._out, n) for n in names)))
        for name in names:
            _move(name, source, self._out)
        for folder in (self._leaving, self._arriving):
            if os.path.lexists(folder):
                folder.rename(Path(tempfile.mkdtemp(dir=self.scratch), "spent"))

    def _in_order(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: (name == self._last, name))

    def _check(self, names: Iterable[str]) -> None:
        def in_the_way(name: str) -> str | None:
            there = self._out / name
            free = name in self._ours or not os.path.lexists(there)
            return None if free or _same_bytes(there, self.path / name) else name

        found = (blocked_folder(self._out, name) or in_the_way(name) for name in names)
        refuse_others(self._shown, filter(None, found))


def blocked_folder(out: Path, name: str) -> str | None:
    """What stands where `name` needs a folder: a file, or a link, which could lead outside."""
    for parent in reversed(Path(name).parents[:-1]):
        if (out / parent).is_symlink() or (out / parent).is_file():
            return parent.as_posix()
    return None


def refuse_others(out: Path, names: Iterable[str]) -> None:
    """`names` are in the way in `out`, if there are any."""
    if found := sorted(set(names)):
        shown = [f"{n!r} (a link)" if (out / n).is_symlink() else repr(n) for n in found]
        more = f" and {len(found) - _NAMES_SHOWN:,} more" if len(found) > _NAMES_SHOWN else ""
        raise InputError(
            f"{out} holds {', '.join(shown[:_NAMES_SHOWN])}{more}. What this command did not write "
            "is never replaced, not even with overwrite=true. Choose another folder, or move that "
            "away."
        )


def visible_entries(folder: Path) -> list[str]:
    """A fresh volume, or a folder with only hidden files, counts as empty."""
    names = (child.name for child in folder.iterdir()) if folder.is_dir() else ()
    return [name for name in names if not name.startswith(".") and name != "lost+found"]


@contextmanager
def working_on(result: Path, work: Path, *, busy: str = "Another command") -> Iterator[Path]:
    """Hold the lock of the hidden folder `work`, and give an empty folder inside it."""
    lock = FileLock(work / "lock", blocking=False)

    def clear() -> None:
        for scratch in work.glob("scratch-*"):
            shutil.rmtree(scratch, ignore_errors=True)

    with cleaning_up_on_termination():
        try:
            with reporting_failure_to_write(result):
                if work.is_symlink() or work.is_file():
                    work.unlink()
                work.mkdir(parents=True, exist_ok=True)
                if (work / "lock").is_symlink():
                    (work / "lock").unlink()
                try:
                    lock.acquire()
                except Timeout:
                    raise InputError(
                        f"{busy} is writing to {result}. Wait for it, stop it, or write elsewhere."
                    ) from None
                clear()  # what a killed writer left
                scratch = Path(tempfile.mkdtemp(prefix="scratch-", dir=work))
            yield scratch
        finally:
            if lock.is_locked:
                with suppress(OSError):
                    clear()
                    (work / "lock").unlink()
                lock.release()
            with suppress(OSError):
                work.rmdir()


@contextmanager
def reporting_failure_to_write(path: Path | str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Check the path, its permissions "
            "and the free space, then run the command again."
        ) from error


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _finish(new: Path, earlier: Path) -> None:
    """Bring a file to the disk, with the permissions of the one that it replaces."""
    with new.open("rb+") as file:
        os.fsync(file.fileno())
    if earlier.is_file() and not earlier.is_symlink():
        with suppress(OSError):  # not every file system has them
            new.chmod(stat.S_IMODE(earlier.stat().st_mode))


def _files_in(folder: Path) -> list[str]:
    if folder.is_symlink():
        return []
    walked = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [file.relative_to(folder).as_posix() for file in walked]


def _move(name: str, source: Path, target: Path) -> None:
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    (source / name).replace(target / name)


def _same_bytes(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
