"""XLIFF 1.2 and 2: a record for each segment, or for a unit that is not divided."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder

from heedful.preprocessing.readers.memories import MemoryParser, joined, text_of_code

_UNITS = ("trans-unit", "unit")
_CODES = {"bpt", "ept", "it", "bx", "ex", "sc", "ec", "ph", "x"}
_PLACEHOLDERS = {"ph", "x"}
_UNTRANSLATED = ("new", "needs-translation")  # tools fill such a target with anything
_LINE = "the line"  # no attribute has a space in its name

Codes = dict[str | None, str]  # those of the original file, which version 2 lists by id


class XliffParser(MemoryParser):
    root = "xliff"

    def __init__(self, path: Path, encoding: str | None) -> None:
        super().__init__(path, encoding)
        self._columns = ("source", "target")
        self._unit: TreeBuilder | None = None

    @property
    def is_idle(self) -> bool:
        return self._unit is None and self.open[-1:] == ["internal-file"]  # the original document

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if source := attributes.get("source-language" if tag == "file" else "srcLang"):
            target = attributes.get("target-language", attributes.get("trgLang", "")).lower()
            if tag in ("file", "xliff") and target != source.lower():
                self._columns = source.lower(), target or "target"
        if self._unit is None and tag in _UNITS:
            self._unit = TreeBuilder()
        if self._unit is not None:
            self._unit.start(tag, {**attributes, _LINE: str(self.line)})

    def text(self, text: str) -> None:
        if self._unit is not None:
            self._unit.data(text)

    def end(self, tag: str) -> None:
        if self._unit is None:
            return
        unit = self._unit.end(tag)
        if tag not in _UNITS or any(each in self.open for each in _UNITS):
            return
        self._unit = None
        codes = {data.get("id"): _text(data, {}) for data in unit.iterfind("originalData/data")}
        for start, *sides in _segments(unit):
            texts = ["" if side is None else joined([_text(side, codes)]) for side in sides]
            line = int(start.attrib[_LINE])
            self.units.append((line, dict(zip(self._columns, texts, strict=True))))


def _segments(unit: Element) -> Iterator[tuple[Element, Element | None, Element | None]]:
    """Where each starts, its source and its target. Suggestions and notes lie elsewhere."""
    if unit.tag == "unit":
        for segment in unit.iterfind("segment"):
            yield segment, segment.find("source"), segment.find("target")
        return
    target = unit.find("target")
    if target is not None and target.get("state") in _UNTRANSLATED:
        target = None
    sources, targets = _marked(unit.find("seg-source")), _marked(target)
    if sources and targets:
        yield from ((source, source, targets.get(id_)) for id_, source in sources.items())
    else:
        yield unit, unit.find("source"), target


def _marked(side: Element | None) -> dict[str | int, Element]:
    marks = [] if side is None else side.findall(".//mrk[@mtype='seg']")
    return {mark.get("mid", number): mark for number, mark in enumerate(marks)}


def _text(element: Element, codes: Codes) -> str:
    parts = [element.text or ""]
    for child in element:
        if child.tag in _CODES:
            shown = child.get("equiv-text") or child.get("disp") or child.get("equiv", "")
            code = child.text or codes.get(child.get("dataRef", "")) or shown
            kind = child.get("ctype", child.get("subType", ""))
            parts.append(text_of_code(code, kind, is_placeholder=child.tag in _PLACEHOLDERS))
        elif child.tag == "cp":  # a control character
            parts.append(" ")
        elif child.get("mtype") != "x-sdl-deleted":  # a tracked change
            parts.append(_text(child, codes))
        parts.append(child.tail or "")
    return "".join(parts)
