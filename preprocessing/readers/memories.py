"""What TMX and XLIFF share: XML that is read a unit at a time, and inline codes."""

import json
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from html import unescape
from pathlib import Path
from typing import ClassVar, NoReturn
from xml.parsers import expat

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LINE_CHARACTERS, MAX_NESTING
from heedful.preprocessing.readers.account import FileLayout
from heedful.preprocessing.readers.files import open_bytes
from heedful.preprocessing.readers.lines import open_text
from heedful.preprocessing.readers.records import Entries

log = logging.getLogger(__name__)

LEFT_OUT_REASONS = ("unfinished", "rejected", "not_translatable", "ignored")

_BLOCK = 2**20
_BREAK_TYPE = re.compile(r"(x-|xlf:)?([lpc]b|br|break|tab|nbsp)", re.IGNORECASE)
_BREAK_CODE = re.compile(
    r"\s+|\{?\\(n|t|line|par|tab)\b.*|<(\w+:)?(br|tab|/?p|line-break)\b.*|&nbsp;"
)
_FORMATTING = re.compile(r"[<\\]|^&")
_FORMATTING_KIND = re.compile(
    r"bold|italic|underlined?|image|link|fmt|font|xlf:[biu]|x-[a-z]{1,6}\d?"
)
_BREAK = "\0"  # which no XML holds
# XML forbids them, and tools write them all the same.
_CONTROL = re.compile(
    rb"[\x01-\x08\x0b\x0c\x0e-\x1f]|&#x0{0,3}(1?[0-8bcef]|1[9ad]);|&#0?([0-8]|1[124-9]|2\d|3[01]);",
    re.IGNORECASE,
)


class MemoryParser(ABC):
    """Makes a record of each unit, with its text under each language code, the source's first."""

    root: ClassVar[str]

    def __init__(self, path: Path, encoding: str | None, layout: FileLayout) -> None:
        """XML states its encoding, unless one is given."""
        with open_bytes(path) as file:
            wide = json.detect_encoding(file.read(4))  # as in XML, the first bytes tell UTF-16
        self._path, self._layout = path, layout
        self._encoding = encoding or (wide if wide.startswith("utf-16") else None)
        self.units: list[tuple[int, dict[str, str]]] = []
        self.open: list[str] = []  # the elements around this place
        self._expat = expat.ParserCreate("utf-8" if self._encoding else None)
        self._expat.buffer_text = True
        self._expat.StartElementHandler = self._opened
        self._expat.EndElementHandler = lambda _: self.end(self.open.pop())
        self._expat.CharacterDataHandler = self.text
        self._expat.EntityDeclHandler = self._expat.SkippedEntityHandler = self._entity

    @abstractmethod
    def start(self, tag: str, attributes: dict[str, str]) -> None: ...

    @abstractmethod
    def text(self, text: str) -> None: ...

    @abstractmethod
    def end(self, tag: str) -> None: ...

    @property
    def line(self) -> int:
        return self._expat.CurrentLineNumber

    def entries(self) -> Entries:
        since_last_unit = controls = 0
        for block in _blocks(self._path, self._encoding):
            block, count = _CONTROL.subn(b" ", block)
            controls += count
            try:
                self._expat.Parse(block, not block)
            except (expat.ExpatError, ValueError, LookupError) as error:
                self._refuse(f"this is not valid XML ({error}). Mend it, or name its encoding=")
            since_last_unit = 0 if self.units or self.is_idle else since_last_unit + len(block)
            if since_last_unit > MAX_LINE_CHARACTERS:
                self._refuse(f"a unit is longer than the limit of {MAX_LINE_CHARACTERS:,} bytes")
            yield from self.units
            self.units.clear()
        if controls:
            log.warning(
                f"{self._path}: control characters, which XML forbids, read as spaces: "
                f"{controls:,}."
            )

    @property
    def is_idle(self) -> bool:
        """Whether it passes over a part of which nothing is kept, however long."""
        return False

    def text_of_code(self, code: str, kind: str, name: str | None) -> str:
        """For `joined`: a break, nothing for formatting, or a variable such as {name} or %s.

        Only a placeholder has a `name`, which may be empty. It serves where there is no `code`.
        """
        if _BREAK_TYPE.fullmatch(kind) or _BREAK_CODE.fullmatch(code.lower()):
            return _BREAK
        if name is None or (not code and _FORMATTING_KIND.fullmatch(kind)):
            return ""
        is_marked_up = _FORMATTING.search(code)
        if re.fullmatch(r"&#?\w+;", code):
            text = unescape(code)
        elif is_marked_up and not code.startswith(("{{", "${")):
            return ""
        else:
            text = re.sub(r"^\w[^{}%$]*$", r"{\g<0>}", code or name)
        if text != code or is_marked_up:
            self._layout.revise("variables stay")
        return text

    def _opened(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.rpartition(":")[2]
        if not self.open and name != self.root:
            self._refuse(
                f"this XML starts with <{tag}>, and is read as {self.root.upper()}. Name its "
                "format=, or export it as TMX, XLIFF or a table"
            )
        self.open.append(name)
        if len(self.open) > MAX_NESTING:
            self._refuse(f"elements are nested deeper than the limit of {MAX_NESTING} levels")
        self.start(name, attributes)

    def _entity(self, name: str, *_: object) -> NoReturn:
        self._refuse(f"the entity &{name}; is not one of XML's own. Write its text out instead")

    def _refuse(self, problem: str) -> NoReturn:
        raise InputError(f"{self._path}, line {self.line:,}: {problem}.")


def joined(parts: list[str]) -> str:
    return " ".join(filter(None, map(str.strip, "".join(parts).split(_BREAK))))


def _blocks(path: Path, encoding: str | None) -> Iterator[bytes]:
    """None ends inside a character reference, and the last is empty."""
    held = b""
    with open_bytes(path) if encoding is None else open_text(path, encoding) as file:
        while read := file.read(_BLOCK):
            block = held + (read.encode() if isinstance(read, str) else read)
            cut = at if (at := block.rfind(b"&", -9)) > 0 else len(block)
            yield block[:cut]
            held = block[cut:]
    yield from (held, b"") if held else (b"",)
