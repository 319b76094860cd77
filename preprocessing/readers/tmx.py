"""Translation memories in TMX: a record for each unit, with its text under each language code."""

from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LINE_CHARACTERS, MAX_NESTING
from heedful.preprocessing.readers.files import open_bytes
from heedful.preprocessing.readers.lines import open_text
from heedful.preprocessing.readers.records import Entries

_BLOCK = 2**20
_CODES = {"bpt", "ept", "it", "ph", "ut"}  # they hold the original file's formatting, not text


def read_tmx(path: Path, encoding: str | None) -> Entries:
    """The header's source language comes first. XML states its encoding, unless one is given."""
    parser = _Parser(path)
    since_last_unit = 0
    with open_bytes(path) if encoding is None else open_text(path, encoding) as file:
        while True:
            block = file.read(_BLOCK)
            parser.feed(block)
            since_last_unit = 0 if parser.units else since_last_unit + len(block)
            if since_last_unit > MAX_LINE_CHARACTERS:
                parser.refuse(f"a unit is longer than the limit of {MAX_LINE_CHARACTERS:,} bytes")
            yield from parser.units
            parser.units.clear()
            if not block:
                return


class _Parser:
    def __init__(self, path: Path) -> None:
        self.units: list[tuple[int, dict[str, str]]] = []
        self._path = path
        self._open: list[str] = []
        self._source_language = self._language = ""
        self._line = 0
        self._texts: dict[str, list[str]] = {}
        self._expat = expat.ParserCreate()
        self._expat.buffer_text = True
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._text
        self._expat.EntityDeclHandler = self._expat.SkippedEntityHandler = self._entity

    def feed(self, block: bytes | str) -> None:
        """An empty block ends the file."""
        try:
            self._expat.Parse(block, not block)
        except (expat.ExpatError, ValueError, LookupError) as error:
            self.refuse(f"this is not valid XML ({error}). Mend it, or name its encoding=")

    def refuse(self, problem: str) -> NoReturn:
        raise InputError(f"{self._path}, line {self._expat.CurrentLineNumber:,}: {problem}.")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open and tag != "tmx":
            self.refuse(f"this XML starts with <{tag}>, and the only XML that can be read is TMX")
        self._open.append(tag)
        if len(self._open) > MAX_NESTING:
            self.refuse(f"elements are nested deeper than the limit of {MAX_NESTING} levels")
        if tag == "header":
            self._source_language = attributes.get("srclang", "").lower()
        elif tag == "tu":
            self._line, self._texts = self._expat.CurrentLineNumber, {}
        elif tag == "tuv":
            self._language = attributes.get("xml:lang", attributes.get("lang", "")).lower()
            if not self._language or self._language in self._texts:
                self.refuse("each <tuv> of a unit needs a language of its own, in xml:lang")
            self._texts[self._language] = []

    def _end(self, tag: str) -> None:
        self._open.pop()
        if tag == "tu":
            source = self._source_language
            order = sorted(self._texts, key=lambda code: (code != source, code[:2] != source[:2]))
            self.units.append((self._line, {code: "".join(self._texts[code]) for code in order}))

    def _text(self, text: str) -> None:
        if "seg" in self._open and "tuv" in self._open and _CODES.isdisjoint(self._open):
            self._texts[self._language].append(text)

    def _entity(self, name: str, *_: object) -> NoReturn:
        self.refuse(f"the entity &{name}; is not one of XML's own. Write its text out instead")
