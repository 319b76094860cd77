"""Translation memories in TMX."""

from pathlib import Path

from heedful.preprocessing.readers.account import FileLayout
from heedful.preprocessing.readers.memories import MemoryParser, joined
from heedful.preprocessing.readers.records import LEFT_OUT

_CODES = {"bpt", "ept", "it", "ph", "ut", "x"}  # they hold the original file's codes, not text


class TmxParser(MemoryParser):
    root = "tmx"

    def __init__(self, path: Path, encoding: str | None, layout: FileLayout) -> None:
        super().__init__(path, encoding, layout)
        self._header_source = self._source = self._kind = ""
        self._line = 0
        self._texts: dict[str, list[str]] = {}
        self._parts: list[str] = []  # of the open variant
        self._code: list[str] = []  # of the open code

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "header":
            self._header_source = attributes.get("srclang", "")
        elif tag == "tu":
            self._line, self._texts = self.line, {}
            self._source = attributes.get("srclang", self._header_source).lower()
        elif tag == "tuv":
            self._parts = []
            if language := attributes.get("xml:lang", attributes.get("lang", "")).lower():
                self._texts.setdefault(language, self._parts)  # any further one is an alternative
        elif tag in _CODES:
            self._code, self._kind = [], attributes.get("type", attributes.get("ctype", ""))

    def text(self, text: str) -> None:
        if self.open[-1] in _CODES:
            self._code.append(text)
        elif "seg" in self.open and _CODES.isdisjoint(self.open):
            self._parts.append(text)

    def end(self, tag: str) -> None:
        if tag == "tu":
            source = self._source
            order = sorted(self._texts, key=lambda code: (code != source, code[:2] != source[:2]))
            texts = {code: joined(self._texts[code]) for code in order}
            self.units.append((self._line, texts | {LEFT_OUT: ""}))
        elif tag in _CODES and _CODES.isdisjoint(self.open):
            name = "" if tag == "ph" else None  # an empty one is most often formatting
            self._parts.append(self.text_of_code("".join(self._code), self._kind, name))
