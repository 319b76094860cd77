"""Lines of text. Only a line feed ends a line; other breaks count as spaces."""

import io
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_JSON_CHARACTERS, MAX_LINE_CHARACTERS
from heedful.preprocessing.readers.files import open_bytes

_FALSE_BREAK = re.compile("[\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029]")


class Stretch(NamedTuple):
    """The lines `first` to `last` of a plain file, which follow `skip` line feeds from `offset`."""

    offset: int = 0
    skip: int = 0
    first: int = 1
    last: int | None = None
    starts_in_document: bool = False


WHOLE = Stretch()


def read_lines(
    path: str | Path | None, encoding: str | None = None, stretch: Stretch = WHOLE, end: str = "\n"
) -> Iterator[str]:
    """Every line without its ending, blank ones too. `None` is standard input, read as it comes."""
    for line in read_raw_lines(path, encoding, stretch, end):
        yield without_false_breaks(line.rstrip("\r\n"))


def without_false_breaks(text: str) -> str:
    return text if text.isprintable() else _FALSE_BREAK.sub(" ", text.replace("\r\n", "\n"))


def read_raw_lines(
    path: str | Path | None, encoding: str | None = None, stretch: Stretch = WHOLE, end: str = "\n"
) -> Iterator[str]:
    """Every line as written, for formats with their own rules about what is inside a line."""
    name = path or "standard input"
    with open_text(path, encoding, end) as text:
        if stretch.skip:
            text.buffer.seek(stretch.offset)
            deque(islice(text.buffer, stretch.skip), maxlen=0)
        number, last = stretch.first - 1, stretch.last
        while number != last and (line := text.readline(MAX_LINE_CHARACTERS + 1)):
            number += 1
            if line[-1] != end:
                if number == 1 and "\r" in line.rstrip("\r"):
                    raise InputError(
                        f"{name}, line 1 holds carriage returns and the file has no line feeds. "
                        "Save it with LF or CRLF line endings."
                    )
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{name}, line {number:,} is longer than the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters. Break it into shorter lines."
                    )
            # The mark survives a given encoding=, and joined files have one at each joint.
            yield line.removeprefix("\ufeff")


def row_end(path: Path, encoding: str | None) -> str:
    """Of a table. Spreadsheets on the Macintosh end rows with CR, and may put LF within quotes."""
    with open_text(path, encoding) as text:
        line = text.readline(MAX_LINE_CHARACTERS + 1)
    if "\r" not in line.rstrip("\r\n"):
        return "\n"
    last_row = line.rpartition("\r")[2]
    return "\r" if not line.endswith("\n") or last_row.count('"') % 2 else "\n"


def read_whole(path: Path, encoding: str | None) -> str:
    with open_text(path, encoding) as file:
        text = file.read(MAX_JSON_CHARACTERS + 1)
    if len(text) > MAX_JSON_CHARACTERS:
        raise InputError(
            f"{path} is longer than the limit of {MAX_JSON_CHARACTERS:,} characters for a file "
            "that is read whole. Save it as JSON Lines, or as several files."
        )
    return text.removeprefix("\ufeff")


@contextmanager
def open_text(
    path: str | Path | None, encoding: str | None = None, end: str = "\n"
) -> Iterator["io.TextIOWrapper[BinaryIO]"]:
    """The one place where bytes become text."""
    with nullcontext(sys.stdin.buffer) if path is None else open_bytes(Path(path)) as stream:
        try:
            text = io.TextIOWrapper(stream, encoding=encoding or "utf-8-sig", newline=end)
        except LookupError:
            raise InputError(
                f"encoding={encoding} is not a text encoding. Examples: utf-16, cp1252, gb18030."
            ) from None
        try:
            yield text
        except UnicodeError as error:
            raise InputError(
                f"{path or 'Standard input'} is not {encoding or 'UTF-8'} text ({error}). "
                "Name its encoding, as in encoding=cp1252 or encoding=utf-16."
            ) from None
        finally:
            text.detach()  # the stream is closed by its owner, and standard input not at all
