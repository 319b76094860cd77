"""From what a user typed to files, and from a file to its bytes."""

import glob
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from xopen import xopen

from preprocessing.errors import InputError

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")


def find_files(pattern: str) -> list[Path]:
    """The files that a path, a folder or a glob names, in natural order.

    A saved `datasets` folder counts as one file.
    """
    path = Path(pattern).expanduser()
    if pattern and path.exists():
        matches = [path]
    else:
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not pattern or not matches:
        raise InputError(f"There is no file at '{pattern}'. Check the path.")
    files = {file for match in matches for file in _files_under(match)}
    if not files:
        raise InputError(f"The folder {pattern} holds no files.")
    return sorted(files, key=_natural_order)


def is_saved_dataset(path: Path) -> bool:
    return (path / "dataset_dict.json").is_file() or (
        (path / "state.json").is_file() and (path / "dataset_info.json").is_file()
    )


def extension(path: Path) -> str:
    """The suffix that tells the format: `.tsv` for `train.TSV.gz`."""
    compressed = path.suffix.lower() in COMPRESSION_SUFFIXES
    return (path.with_suffix("") if compressed else path).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file, compressed or not. A failure to read it becomes a message."""
    try:
        with xopen(path, "rb", threads=0) as stream:
            yield stream
    except FileNotFoundError:
        raise InputError(f"There is no file at '{path}'. Check the path.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error


def _files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir() or is_saved_dataset(path):
        yield path
        return
    for child in path.iterdir():
        if not child.name.startswith((".", "~$")):  # hidden files and Excel's lock files
            yield from _files_under(child)


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
