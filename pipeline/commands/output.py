"""Where a command's results go."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from heedful.preprocessing.storage.writing import replacing, reporting_failure_to_write


@contextmanager
def writing(output: str | None) -> Iterator[TextIO]:
    """UTF-8 text to standard output, or to a file that appears only when it is whole."""
    if output is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        yield sys.stdout
        return
    path = Path(output).expanduser()
    if path.exists() and (not path.is_file() or path.parts[1:2] == ("dev",)):  # nothing to replace
        with reporting_failure_to_write(path), path.open("a", encoding="utf-8") as stream:
            yield stream
    else:
        with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
            yield file
