"""XLIFF 1.2 and 2: a record for each segment, or for a unit that is not divided."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder

from heedful.preprocessing.readers.account import FileLayout
from heedful.preprocessing.readers.languages import code_of, script_of
from heedful.preprocessing.readers.memories import MemoryParser, joined
from heedful.preprocessing.readers.records import LEFT_OUT

_UNITS = ("trans-unit", "unit")
_CODES = {"bpt", "ept", "it", "bx", "ex", "sc", "ec", "ph", "x"}
_PLACEHOLDERS = {"ph", "x"}
# States of 1.2 and 2, and of Trados and memoQ. Tools fill such a target with anything.
_UNFINISHED = {"new", "needs-translation", "needs-l10n", "needs-adaptation", "initial", "Draft"}
_UNFINISHED |= {"NotStarted", "MachineTranslated", "AssembledFromFragments"}
_FINISHED = ("translated", "signed-off", "final")
_GUESSED = ("fuzzy-match", "mt-suggestion", "tm-suggestion", "leveraged-mt")
_EMPTY = Element("")  # in place of one that is missing
_LINE = "the line"  # no attribute has a space in its name

Codes = dict[str | None, str]  # those of the original file, which version 2 lists by id


class XliffParser(MemoryParser):
    root = "xliff"

    def __init__(self, path: Path, encoding: str | None, layout: FileLayout) -> None:
        super().__init__(path, encoding, layout)
        self._columns = ("source", "target")
        self._unit: TreeBuilder | None = None
        self._translatable = [True]  # of each open element, which inherits it

    @property
    def is_idle(self) -> bool:
        return self._unit is None and self.open[-1:] == ["internal-file"]  # the original document

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        translatable = attributes.get("translate", "yes" if self._translatable[-1] else "no")
        is_header = attributes.get("restype") == "x-gettext-domain-header"
        self._translatable.append(translatable != "no" and not is_header)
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
        translatable = self._translatable.pop()
        if self._unit is None:
            return
        unit = self._unit.end(tag)
        if tag not in _UNITS or any(each in self.open for each in _UNITS):
            return
        self._unit = None
        data = unit.iterfind("originalData/data")
        codes = {each.get("id"): self._text(each, {}, {}) for each in data}
        for start, source, target in _segments(unit):
            # Tools may keep only the id of a placeholder in the target.
            shown = {x.get("id"): _shown(x) for x in source.iter("x")}
            texts = (joined([self._text(side, codes, shown)]) for side in (source, target))
            record = dict(zip(self._columns_of(unit), texts, strict=True))
            record[LEFT_OUT] = _unusable(unit, start) if translatable else "not_translatable"
            self.units.append((int(start.attrib[_LINE]), record))

    def _columns_of(self, unit: Element) -> tuple[str, str]:
        """A target may name its own language."""
        source, usual = self._columns
        own = _child(unit, "target").get("xml:lang", usual).lower()
        is_alike = (code_of(own), script_of(own)) == (code_of(usual), script_of(usual))
        return source, usual if is_alike or own == source else own

    def _text(self, element: Element, codes: Codes, shown: Codes) -> str:
        parts = [element.text or ""]
        for child in element:
            if child.tag in _CODES:
                code = child.text or codes.get(child.get("dataRef", "")) or _shown(child)
                kind = child.get("ctype") or child.get("subType") or child.get("type", "")
                name = child.get("equiv") or child.get("id", "")
                is_variable = child.tag in _PLACEHOLDERS
                of_source = shown.get(child.get("id"), "")
                text = self.text_of_code(code or of_source, kind, name if is_variable else None)
                if text and of_source and not code:
                    self._layout.revise("variables stay")
                parts.append(text)
            elif child.tag == "cp":  # a control character
                parts.append(" ")
            elif child.get("mtype") != "x-sdl-deleted":  # a tracked change
                parts.append(self._text(child, codes, shown))
            parts.append(child.tail or "")
        return "".join(parts)


def _unusable(unit: Element, segment: Element) -> str:
    """Why it is no finished translation, if so."""
    marks = segment if unit.tag == "unit" else _child(unit, "target")
    state, qualifier = marks.get("state", ""), marks.get("state-qualifier", "")
    of_trados = (x for x in unit.iterfind("seg-defs/seg") if x.get("id") == segment.get("mid"))
    states = {state, unit.get("mq:status", ""), next(of_trados, _EMPTY).get("conf", "")}
    if any(each.lower().startswith("rejected") for each in (qualifier, *states)):
        return "rejected"
    approved = unit.get("approved")
    is_doubtful = qualifier in _GUESSED or (approved == "no" and state.startswith("needs-review"))
    is_draft = states & _UNFINISHED or unit.get("m:confirmed") == "0"  # Phrase's
    if is_draft or (is_doubtful and approved != "yes" and state not in _FINISHED):
        return "unfinished"
    return ""


def _child(element: Element, tag: str) -> Element:
    return next(element.iterfind(tag), _EMPTY)


def _segments(unit: Element) -> Iterator[tuple[Element, Element, Element]]:
    """Where each starts, its source and its target. Suggestions and notes lie elsewhere."""
    target = _child(unit, "target")
    if target.get("state") in ("new", "needs-translation"):  # it holds a filler
        target.text, target[:] = None, []
    sources, targets = _marked(_child(unit, "seg-source")), _marked(target)
    if sources and targets:
        yield from ((source, source, targets.get(id_, _EMPTY)) for id_, source in sources.items())
        return
    for each in unit.iterfind("segment") if unit.tag == "unit" else [unit]:
        yield each, _child(each, "source"), _child(each, "target")


def _marked(side: Element) -> dict[str | int, Element]:
    marks = side.iterfind(".//mrk[@mtype='seg']")
    return {mark.get("mid", number): mark for number, mark in enumerate(marks)}


def _shown(code: Element) -> str:
    return code.get("equiv-text") or code.get("disp", "")
