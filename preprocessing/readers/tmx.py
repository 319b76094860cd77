"""Translation memories in TMX: a record for each unit, with its text under each language code."""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LINE_CHARACTERS, MAX_NESTING
from heedful.preprocessing.readers.files import open_bytes
from heedful.preprocessing.readers.lines import open_text
from heedful.preprocessing.readers.records import Entries

log = logging.getLogger(__name__)

_BLOCK = 2**20
_CODES = {"bpt", "ept", "it", "ph", "ut", "x"}  # they hold the original file's codes, not text
_BREAK_TYPE = re.compile(r"(x-)?([lpc]b|br|break|tab|nbsp)", re.IGNORECASE)
_BREAK_CODE = re.compile(
    r"\s+|\{?\\(n|t|line|par|tab)\b.*|<(\w+:)?(br|tab|/?p|line-break)\b.*|&nbsp;"
)
_FORMATTING = re.compile(r"[<\\]|^&")
_BREAK = "\0"  # which no XML holds
# XML forbids them, and tools write them all the same.
_CONTROL = re.compile(
    rb"[\x01-\x08\x0b\x0c\x0e-\x1f]|&#x0{0,3}(1?[0-8bcef]|1[9ad]);|&#0?([0-8]|1[124-9]|2\d|3[01]);",
    re.IGNORECASE,
)


def read_tmx(path: Path, encoding: str | None) -> Entries:
    """A unit's source language comes first. XML states its encoding, unless one is given."""
    with open_bytes(path) as file:
        wide = json.detect_encoding(file.read(4))  # as in XML, the first bytes tell UTF-16
    encoding = encoding or (wide if wide.startswith("utf-16") else None)
    parser = _Parser(path, "utf-8" if encoding else None)
    since_last_unit = controls = 0
    for block in _blocks(path, encoding):
        block, count = _CONTROL.subn(b" ", block)
        controls += count
        parser.feed(block)
        since_last_unit = 0 if parser.units else since_last_unit + len(block)
        if since_last_unit > MAX_LINE_CHARACTERS:
            parser.refuse(f"a unit is longer than the limit of {MAX_LINE_CHARACTERS:,} bytes")
        yield from parser.units
        parser.units.clear()
    if controls:
        log.warning(f"{path}: control characters, which XML forbids, read as spaces: {controls:,}.")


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


class _Parser:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.units: list[tuple[int, dict[str, str]]] = []
        self._path = path
        self._open: list[str] = []
        self._header_source = self._source = ""
        self._line = 0
        self._texts: dict[str, list[str]] = {}
        self._parts: list[str] = []  # of the open variant
        self._code: list[str] = []  # of the open code
        self._expat = expat.ParserCreate(encoding)
        self._expat.buffer_text = True
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._text
        self._expat.EntityDeclHandler = self._expat.SkippedEntityHandler = self._entity

    def feed(self, block: bytes) -> None:
        """An empty block ends the file."""
        try:
            self._expat.Parse(block, not block)
        except (expat.ExpatError, ValueError, LookupError) as error:
            self.refuse(f"this is not valid XML ({error}). Mend it, or name its encoding=")

    def refuse(self, problem: str) -> NoReturn:
        raise InputError(f"{self._path}, line {self._expat.CurrentLineNumber:,}: {problem}.")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open and tag != "tmx":
            self.refuse(f"this XML starts with <{tag}>. Export it as TMX, or as a table")
        self._open.append(tag)
        if len(self._open) > MAX_NESTING:
            self.refuse(f"elements are nested deeper than the limit of {MAX_NESTING} levels")
        if tag == "header":
            self._header_source = attributes.get("srclang", "")
        elif tag == "tu":
            self._line, self._texts = self._expat.CurrentLineNumber, {}
            self._source = attributes.get("srclang", self._header_source).lower()
        elif tag == "tuv":
            self._parts = []
            if language := attributes.get("xml:lang", attributes.get("lang", "")).lower():
                self._texts.setdefault(language, self._parts)  # any further one is an alternative
        elif tag in _CODES:
            kind = attributes.get("type", attributes.get("ctype", ""))
            self._code = [_BREAK] if _BREAK_TYPE.fullmatch(kind) else []

    def _end(self, tag: str) -> None:
        self._open.pop()
        if tag == "tu":
            source = self._source
            order = sorted(self._texts, key=lambda code: (code != source, code[:2] != source[:2]))
            self.units.append((self._line, {code: _joined(self._texts[code]) for code in order}))
        elif tag in _CODES and _CODES.isdisjoint(self._open):
            code = "".join(self._code)
            if _BREAK in code or _BREAK_CODE.fullmatch(code.lower()):
                self._parts.append(_BREAK)
            elif tag == "ph" and not _FORMATTING.search(code):
                self._parts.append(code)  # a variable, such as {name} or %s

    def _text(self, text: str) -> None:
        if self._open[-1] in _CODES:
            self._code.append(text)
        elif "seg" in self._open and _CODES.isdisjoint(self._open):
            self._parts.append(text)

    def _entity(self, name: str, *_: object) -> NoReturn:
        self.refuse(f"the entity &{name}; is not one of XML's own. Write its text out instead")


def _joined(parts: list[str]) -> str:
    return " ".join(filter(None, map(str.strip, "".join(parts).split(_BREAK))))
