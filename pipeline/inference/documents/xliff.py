"""XLIFF 1.2 and 2. Empty targets are filled, and marked as needing review."""

import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from lxml import etree

from heedful.pipeline.inference.documents.document import Document, Piece, Segment
from heedful.pipeline.inference.texts.protected import BLOCK, Kind
from heedful.preprocessing.readers.files import open_bytes

_AROUND_TEXT = ("g", "mrk", "pc")
_KINDS = dict.fromkeys(("bpt", "bx", "sc"), Kind.OPENING) | dict.fromkeys(("x", "ph"), Kind.WORD)
_KINDS |= dict.fromkeys(("ept", "ex", "ec"), Kind.CLOSING)
_OF_ANGULAR = {"START": Kind.OPENING, "CLOSE": Kind.CLOSING}
_WRAP = re.compile(r"(?<=\S)[ \t]*\n[ \t]+(?=\w)")  # of an indented file, within a text
_UNTRANSLATED = ("new", "needs-translation", "initial")  # such a target may copy its source
_FOR_REVIEW = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
_FOR_REVIEW_IN_2 = {"state": "initial", "subState": "heedful:needs-review"}


class Xliff(Document):
    def read(self) -> None:
        parser = etree.XMLParser(encoding=self.encoding, resolve_entities=False, strip_cdata=False)
        with open_bytes(self.path) as file:
            content = file.read()
        try:
            self._root: Any = etree.fromstring(content, parser)  # it loads no DTD
        except etree.XMLSyntaxError as error:
            self.refuse(error.lineno or 1, f"this is not valid XML ({error.msg})")
        if _name(self._root) != "xliff":
            self.refuse(self._root.sourceline, f"it starts with <{_name(self._root)}>, not <xliff>")
        for entity in self._root.iter(etree.Entity):
            self.refuse(entity.getparent().sourceline, f"{entity.text} is not XML's own entity")
        self._empty: list[tuple[Any, Segment]] = []
        for unit in self._root.iter("{*}trans-unit", "{*}segment"):
            sources = [*unit.iterfind("{*}source"), *unit.iterfind("{*}seg-source")]
            if sources and _is_to_fill(unit, sources[-1]):
                pieces = list(_pieces(sources[-1]))
                if not sources[-1].xpath("ancestor-or-self::*[@xml:space='preserve']"):
                    pieces = [each._replace(text=_WRAP.sub(" ", each.text)) for each in pieces]
                self._empty.append((sources[-1], self.segment(pieces, unit.sourceline)))
        is_1 = self._root.get("version", "1").startswith("1")
        key = "target-language" if is_1 else "trgLang"
        for element in self._root.iter("{*}file") if is_1 else [self._root]:
            self.language = element.get(key) or self.language
            if self.language and self._empty:
                element.set(key, self.language)

    def written(self) -> str:
        for source, segment in self._empty:
            unit = source.getparent()
            if (target := unit.find("{*}target")) is None:
                target = unit.makeelement(etree.QName(etree.QName(source).namespace, "target"))
                target.tail, source.tail = source.tail, unit.text
                unit.insert(unit.index(source) + 1, target)
            if _name(unit) == "segment":
                unit.attrib.update(_FOR_REVIEW_IN_2)
            else:
                target.attrib.update(_FOR_REVIEW)
            _fill(target, segment.pieces)
        tree = etree.tostring(self._root.getroottree(), encoding="unicode")
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{tree}\n'


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _is_to_fill(unit: Any, source: Any) -> bool:
    marks = (each.get("translate") for each in [unit, *unit.iterancestors()])
    if next(filter(None, marks), "") == "no" or unit.get("restype") == "x-gettext-domain-header":
        return False
    if (target := unit.find("{*}target")) is None:
        return True
    text, state = "".join(target.itertext()), target.get("state") or unit.get("state")
    if state in _UNTRANSLATED and text == "".join(source.itertext()):
        return True
    is_finished = state in ("final", "signed-off") or unit.get("approved") == "yes"
    holds_nothing = all(_name(each) in _AROUND_TEXT for each in target.iterdescendants())
    return not text.strip() and not is_finished and holds_nothing


def _pieces(element: Any) -> Iterator[Piece]:
    """The source of markup is an element, and whether the pieces up to its end lie within it."""
    yield Piece(element.text or "")
    for child in element:
        name, get = _name(child), child.get
        is_kept = get("translate") == "no" or get("mtype") == "protected"
        if name in _AROUND_TEXT and not is_kept:
            name = BLOCK if get("mtype") == "seg" else name
            yield Piece(name, (child, True), Kind.OPENING)
            yield from _pieces(child)
            yield Piece(name, (child, True), Kind.CLOSING)
        else:
            kind = Kind.WORD if is_kept else _KINDS.get(name, Kind.POINT)
            name = f"_{get('equiv-text') or get('rid') or get('startRef') or get('id')}"  # no tag's
            role = (get("equiv") or get("id") or "").partition("_")[0]
            if role in _OF_ANGULAR:
                kind, name = _OF_ANGULAR[role], get("ctype", "")
            elif get("ctype") == "lb" or get("subType") == "xlf:lb" or role == "LINE":
                kind, name = Kind.POINT, "br"
            yield Piece(name, (child, False), kind)
        yield Piece(child.tail or "")


def _fill(target: Any, pieces: list[Piece]) -> None:
    target.text, target[:] = None, []
    for text, source, kind in pieces:
        if kind is None and len(target):
            target[-1].tail = text
        elif kind is None:
            target.text = text
        elif not source[1]:
            target.append(deepcopy(source[0]))
        elif kind is Kind.OPENING:
            target = etree.SubElement(target, source[0].tag, source[0].attrib)
        else:
            target = target.getparent()
