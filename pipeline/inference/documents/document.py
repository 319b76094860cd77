"""The protocol: a format reads a file into segments, and writes it with their translations."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from heedful.pipeline.inference.texts.protected import MARKER, Kind, marker
from heedful.pipeline.inference.texts.sentences import has_letters, padded_like
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.lines import read_whole

_RESERVED = re.compile("[\ufdd0-\ufdef]")
_IN_NO_NAME = re.compile("[{}\ufdd0-\ufdef]|(?<=.)#")  # or it would be read as an ICU message


class Piece(NamedTuple):
    """Prose, or with a `kind` markup."""

    text: str = ""  # of prose, with no escapes; of markup, the name that pairs it
    source: Any = None  # the texts and segments that spell it in the file, or XML's element
    kind: Kind | None = None


@dataclass
class Segment:
    """What is translated as one. Its pieces become those of the translation, if that differs."""

    pieces: list[Piece]
    line: int
    escape: Callable[[str], str] = str

    @property
    def text(self) -> str:
        """For a translator, to which markup is a protected span."""
        return "".join(
            marker(kind, at, _IN_NO_NAME.sub("_", text)) if kind else _RESERVED.sub("", text)
            for at, (text, _, kind) in enumerate(self.pieces)
        )

    def put_back(self, translation: str) -> None:
        if (translation := padded_like(text := self.text, translation)) != text:
            parts = MARKER.split(translation)  # prose, and the three groups of a marker, in turn
            pieces = [Piece(parts[0])]
            for number, prose in zip(parts[2::4], parts[4::4], strict=True):
                pieces += self.pieces[int(number)], Piece(prose)
            self.pieces = pieces

    def __str__(self) -> str:
        return spelled(self.pieces, self.escape)


def spelled(pieces: Iterable[Piece], escape: Callable[[str], str]) -> str:
    return "".join(
        escape(text) if source is None else "".join(map(str, source)) for text, source, _ in pieces
    )


@dataclass(kw_only=True)
class Document(ABC):
    path: Path
    format: str
    encoding: str | None = None
    column: str | None = None  # of a table
    header: bool | None = None
    language: str | None = None  # of the translation; `read` sets it, if the file names one
    segments: list[Segment] = field(default_factory=list)  # those to translate

    @abstractmethod
    def read(self) -> None: ...

    @abstractmethod
    def written(self) -> str | bytes: ...

    def segment(
        self, pieces: list[Piece], line: int, escape: Callable[[str], str] = str
    ) -> Segment:
        segment = Segment(pieces, line, escape)
        if any(has_letters(text) for text, _, kind in pieces if kind is None):
            self.segments.append(segment)
        return segment

    def read_text(self) -> str:
        return read_whole(self.path, self.encoding)

    def refuse(self, line: int, problem: str) -> NoReturn:
        raise InputError(f"{self.path}, line {line:,}: {problem}.")
