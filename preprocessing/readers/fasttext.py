"""The lines that fastText trains on."""

import re
from pathlib import Path

from heedful.preprocessing.readers.lines import read_lines
from heedful.preprocessing.readers.records import Entries

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__([^\s,]+)[\s,]*")


def read_fasttext(path: Path, encoding: str | None) -> Entries:
    """A label may stand anywhere in its line."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            labels = _FASTTEXT_LABEL.findall(line)
            yield number, {"label": labels or None, "text": _FASTTEXT_LABEL.sub("", line)}
