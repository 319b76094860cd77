"""From what a user typed to files, and from a file to its bytes."""

import glob
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from xopen import xopen

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_EXPANSION
from heedful.preprocessing.readers.hub import HUB_PREFIX, download

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")

_SHEET = re.compile(r"(.*\.xls[xm])#(.+)", re.IGNORECASE)
_NOT_DATA = re.compile(r"[._]|~\$|(readme|licen[cs]e)(\.\w+)?$|thumbs\.db$|desktop\.ini$", re.I)
_PACKED = re.compile(rb"\x1f\x8b|BZh[1-9](1AY&SY|\x17rE8P)|\xfd7zXZ\0|\(\xb5/\xfd")
_PROBE_BYTES = 250_000


def find_files(pattern: str) -> list[Path]:
    """The files that a path, a folder, a glob or a Hub address names, in natural order.

    A saved `datasets` folder counts as one file, and so does `book.xlsx#Sheet`. A file that links
    give several names is listed once.
    """
    path = Path(download(pattern) if pattern.startswith(HUB_PREFIX) else pattern).expanduser()
    if pattern and split_sheet(path)[0].exists():
        matches = [path]
    else:
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not pattern or not matches:
        raise InputError(f"There is no file at '{pattern}'. Check the path.")
    seen: set[str] = set()
    files = [file for match in sorted(matches, key=_links_last) for file in _walk(match, seen)]
    if not files:
        raise InputError(f"The folder {pattern} holds no data files.")
    return sorted(files, key=_natural_order)


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """The workbook and the sheet of `book.xlsx#Sheet`. Any other path names no sheet."""
    parts = _SHEET.fullmatch(path.name)
    return (path.with_name(parts[1]), parts[2]) if parts and not path.exists() else (path, None)


def is_saved_dataset(path: Path) -> bool:
    return (path / "dataset_dict.json").is_file() or (
        (path / "state.json").is_file() and (path / "dataset_info.json").is_file()
    )


def require_regular_file(path: Path) -> None:
    """For what is read more than once."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save its content to a file first.")


def extension(path: Path) -> str:
    """The suffix that tells the format: `.tsv` for `train.TSV.gz`."""
    path = split_sheet(path)[0]
    compressed = path.suffix.lower() in COMPRESSION_SUFFIXES
    return (path.with_suffix("") if compressed else path).suffix.lower()


def place(file: str | Path, line: int) -> str:
    """Where a record is, for a message. A format without lines counts its rows or records."""
    units = {".xlsx": "row", ".xlsm": "row"}
    units |= dict.fromkeys((".json", ".parquet", ".arrow"), "record")
    unit = "record" if Path(file).is_dir() else units.get(extension(Path(file)), "line")
    return f"{file}, {unit} {line:,}"


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file, compressed or not. A failure to read it becomes a message."""
    with failures_as_messages(path), path.open("rb") as file:
        if path.suffix not in COMPRESSION_SUFFIXES and not _PACKED.match(file.peek(10)):
            yield file
            return
        with xopen(file, "rb", threads=0) as stream:
            yield io.BufferedReader(_Unpacked(path, file, stream)) if file.seekable() else stream


def check_expansion(path: Path, unpacked: int, packed: int) -> None:
    if unpacked > MAX_EXPANSION * max(packed, _PROBE_BYTES):
        raise InputError(
            f"{path} unpacks to more than {MAX_EXPANSION} times its size, which is the limit and "
            "which no real text does. If you trust the file, save it without compression."
        )


@contextmanager
def failures_as_messages(path: Path) -> Iterator[None]:
    """For the libraries that unpack files, each of which has exceptions of its own."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(
            f"There is no file at '{error.filename or path}'. Check the path."
        ) from None
    except Exception as error:
        raise InputError(f"Cannot read {path}: {error}") from error


class _Unpacked(io.RawIOBase):
    """Unpacks a stretch ahead, so that one past the limit is refused before any work on it."""

    def __init__(self, path: Path, file: BinaryIO, stream: BinaryIO) -> None:
        self._path, self._file, self._stream = path, file, stream
        self._ahead = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._ahead.readinto(buffer):
            return count
        self._ahead = io.BytesIO()
        self._ahead.write(self._stream.read(2**18))  # which may fill a large buffer of the library
        end = self._file.tell() + _PROBE_BYTES
        while self._file.tell() < end and self._ahead.write(self._stream.read(2**18)):
            check_expansion(self._path, self._ahead.tell(), _PROBE_BYTES)
        self._ahead.seek(0)
        return self._ahead.readinto(buffer)


def _walk(path: Path, seen: set[str]) -> Iterator[Path]:
    if (real := os.path.realpath(path)) in seen:
        return
    seen.add(real)
    if not path.is_dir() or is_saved_dataset(path):
        yield path
        return
    for child in sorted(path.iterdir(), key=_links_last):
        prepared = (child / "manifest.json").is_file() and is_saved_dataset(child)
        if not prepared and not _NOT_DATA.match(child.name):
            yield from _walk(child, seen)


def _links_last(path: Path) -> tuple[bool, Path]:
    return path.is_symlink(), path


def _natural_order(path: Path) -> tuple[list[str], Path]:
    parts = re.split(r"(\d+)", str(path))
    return [part.zfill(20) if part.isdigit() else part for part in parts], path
