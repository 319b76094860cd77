"""Where a command's results go."""

import io
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import find_files, split_sheet
from heedful.preprocessing.storage.writing import replacing, reporting_failure_to_write

_OPEN_FILES = re.compile(r"/dev|/dev/fd|/proc/\d+/fd")  # the folders of /dev/stdout and its like
_MODEL_FILES = (
    "config.json",
    "*.safetensors",
    "*.bin",
    "checkpoints/*.ckpt",
    "*tokenizer*.json",
    "vocab.txt",
    "merges.txt",
    "*vocab.json",
    "*_vocabulary.json",
    "*.spm",
)


@contextmanager
def writing(output: str | None, *, overwrite: bool = False) -> Iterator[TextIO]:
    """UTF-8 text to standard output, or to a file that appears only when it is whole."""
    if output is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        with reporting_failure_to_write("to standard output"):
            yield sys.stdout
            sys.stdout.flush()
        return
    path = Path(output).expanduser()
    with reporting_failure_to_write(path):
        if _is_stream(path):
            with path.open("a", encoding="utf-8") as stream:
                yield stream
            return
        if path.is_symlink():  # the user has named it, so it stands for its file
            path = Path(os.path.realpath(path))
        with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
            yield file
            if not overwrite:  # it may have appeared meanwhile
                _refuse_existing(path, output)


def refuse_to_replace(
    output: str | None,
    *inputs: str | None,
    checkpoints: Iterable[str | None],
    overwrite: bool,
    setting: str = "output",
) -> None:
    """The output must be no file that the command reads, by any path, link or redirection.

    Without `overwrite`, it must be new or empty. None is standard output for `output`, and standard
    input among `inputs`.
    """
    read: list[Path | TextIO] = [sys.stdin] if None in inputs else []
    for pattern in filter(None, inputs):
        for file in find_files(pattern):
            read += file.rglob("*") if file.is_dir() else [split_sheet(file)[0]]
    folders = [Path(c, inner).expanduser() for c in checkpoints if c for inner in ("", "model")]
    model_files = [f for d in folders for name in _MODEL_FILES for f in d.glob(name)]
    written = _identity(sys.stdout if output is None else Path(output).expanduser())
    for what, files in (("the input", read), ("a file of the model", model_files)):
        if written is not None and written in map(_identity, files):
            name = "Standard output" if output is None else f"{setting}={output}"
            raise InputError(f"{name} would replace {what}. Choose another.")
    if output is not None and not overwrite:
        _refuse_existing(Path(output).expanduser(), f"{setting}={output}")


def _refuse_existing(path: Path, name: str) -> None:
    if path.is_file() and not _is_stream(path) and path.stat().st_size:
        raise InputError(f"{name} exists. Choose another name, or add overwrite=true.")


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout or a named pipe, where there is nothing to replace."""
    is_open_file = _OPEN_FILES.fullmatch(os.path.realpath(path.parent))
    return path.exists() and bool(is_open_file or not path.is_file())


def _identity(file: Path | TextIO) -> tuple[int, int] | None:
    """Of a regular file. A terminal may well be both input and output."""
    with suppress(OSError, ValueError, AttributeError):  # a stream may be closed, or no file at all
        status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None
