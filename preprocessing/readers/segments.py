"""One side of a parallel text: plain lines, or the segments within WMT's and IWSLT's markup."""

import re
from collections.abc import Iterator
from html import unescape
from itertools import chain, islice
from pathlib import Path

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LINE_CHARACTERS
from heedful.preprocessing.readers.formats import (
    GETTEXT,
    HEAD_ROWS,
    SEGMENT_MARKUP,
    checked_opening,
)
from heedful.preprocessing.readers.lines import WHOLE, Stretch, read_lines
from heedful.preprocessing.utils.text import with_single_spaces

Segments = Iterator[tuple[int, str]]  # the line that each starts on, and its text

_SEGMENT_TAG = re.compile(r"(</?seg\b[^<>]*>)")
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")  # a bare & is text
_ABOUT_A_TALK = re.compile(
    r"\s*</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator|transcript)\b"
)


def read_segments(
    path: Path | None,
    format: str | None = None,
    encoding: str | None = None,
    stretch: Stretch = WHOLE,
) -> tuple[str, Segments]:
    """The format and every segment, blank ones too. `None` is standard input, read as it comes."""
    lines: Segments = enumerate(read_lines(path, encoding, stretch), stretch.first)
    if format == "text":
        return format, lines
    if path is not None and path.is_file():
        opening = checked_opening(path, encoding)
    else:  # a pipe gives its lines once, and a person waits for the answer to the first
        head = list(islice(lines, 1))
        while 0 < len(head) < HEAD_ROWS and head[-1][1].startswith(("<?xml", "<!DOCTYPE")):
            head.append(next(lines, (0, "")))
        opening, lines = "\n".join(line for _, line in head), chain(head, lines)
    name, markup = str(path or "Standard input"), SEGMENT_MARKUP.match(opening)
    if markup is None and opening.startswith(("<?xml", "<!DOCTYPE", "<tmx", "<xliff")):
        raise InputError(
            f"{name} is XML, and not that of WMT or IWSLT. Give `translate` format=xliff or "
            "format=html, and `prepare` or `evaluate` TMX or XLIFF as input=. For its bare lines, "
            "add format=text."
        )
    if GETTEXT.match(opening):
        raise InputError(
            f"{name} is a gettext catalogue. Give `translate` format=po, and give it as input= of "
            "`prepare` or `evaluate`. For its bare lines, add format=text."
        )
    if markup is None:
        return "text", lines
    has_bare_lines = markup[1].startswith(("url", "doc")) and "<seg" not in opening
    return "sgml", _marked_up(lines, name, has_bare_lines)


def _marked_up(lines: Segments, file: str, has_bare_lines: bool) -> Segments:
    """It is seldom valid XML. IWSLT's training files have bare lines among those about a talk."""
    start, text = 0, None  # of the open segment
    for number, line in lines:
        if has_bare_lines and "<seg" not in line and text is None:
            if not _ABOUT_A_TALK.match(line):
                yield number, _unescaped(line)
            continue
        for index, part in enumerate(_SEGMENT_TAG.split(line + " ")):
            if index % 2 == 0:
                text = None if text is None else text + part
            elif part.startswith("</") == (text is None):
                raise _unclosed(file, start or number)
            elif part.startswith("</") or part.endswith("/>"):
                yield start or number, _unescaped(text or "")
                start, text = 0, None
            else:
                start, text = number, ""
        if len(text or "") > MAX_LINE_CHARACTERS:
            break
    if text is not None:
        raise _unclosed(file, start)


def _unescaped(text: str) -> str:
    return with_single_spaces(_ENTITY.sub(lambda entity: unescape(entity[0]), text))


def _unclosed(file: str, line: int) -> InputError:
    return InputError(
        f"{file}, line {line:,}: <seg> and </seg> do not pair up here. Mend the tags."
    )
