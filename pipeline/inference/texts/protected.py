"""The parts of a text that must come out as they went in: tags, placeholders, addresses, emoji."""

import html
import re
from enum import Enum, auto
from typing import NamedTuple

from heedful.preprocessing.utils.text import THAI_TO_KHMER


class Kind(Enum):
    WORD = auto()  # it has a word's place in the sentence
    POINT = auto()  # the sentence is whole without it
    OPENING = auto()
    CLOSING = auto()


class Span(NamedTuple):
    text: str
    kind: Kind
    name: str  # of a tag
    start: int
    end: int

    @property
    def is_positional(self) -> bool:
        """A program fills these in from left to right, so they must keep their order."""
        return self.kind is Kind.WORD and bool(_POSITIONAL.search(self.text))


# Scripts with no spaces between words, and the punctuation of Chinese and Japanese.
UNSPACED = f"{THAI_TO_KHMER}\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
WIDE_MARKS = "\u3001-\u303f\uff01-\uff65"

_PICTURE = (
    "[\U0001f000-\U0001faff\u2600-\u27bf\u2b00-\u2bff\u231a\u231b\u2328\u23cf\u23e9-\u23fa"
    "\u2194-\u2199\u21a9\u21aa\u25aa\u25ab\u25b6\u25c0\u25fb-\u25fe\u2934\u2935©®™]"
    "|[0-9#*]\ufe0f?\u20e3|[^\\s]\ufe0f"
)
_EMOJI = f"(?:(?:{_PICTURE})[\ufe0e\ufe0f\u200d\U000e0020-\U000e007f]*)+"
_LETTER = rf"[^\W{UNSPACED}]"
_IN_URL = rf"[^\s<>\"“”„«»()\[\]\U0001f000-\U0001faff{UNSPACED}{WIDE_MARKS}]"
_URL = (
    rf"(?:(?<![A-Za-z0-9])[A-Za-z][A-Za-z0-9]{{1,15}}://|(?<!{_LETTER})(?i:www\.|mailto:))"
    rf"(?:{_IN_URL}|(?<=[/=#_])[{UNSPACED}]++|\({_IN_URL}*\)|\[{_IN_URL}*\])+(?<![.,;:!?'’…*])"
)
_EMAIL = (
    rf"(?<!{_LETTER}){_LETTER}(?:{_LETTER}|[.+%'-]){{0,63}}+"
    rf"@(?:(?:{_LETTER}|-){{1,63}}\.){{1,8}}{_LETTER}{{2,63}}"
)
_CONVERSION = r"[-+0#]?(?:\d{1,3}|\*)?(?:\.\d{1,3})?(?:ll?|h|z)?[sdifuxXeEgGcpr@]"
_BRACES = r"\{(?:[^{}\n]{0,200}+\{[^{}\n]{0,200}\}){0,9}[^{}\n]{0,200}\}"
_ITEM = "|".join(
    [
        _URL,
        _EMAIL,
        rf"[$#%]?{_BRACES}",
        rf"%[A-Z_]{{2,40}}%|(?<!\d)%(?:\(\w+\)|\d\$)?{_CONVERSION}|(?<!\d)%[1-9](?!\d)",
        r"(?<!\w)\$[A-Za-z_]\w+",
        r"&(?:[A-Za-z]\w{1,30}|#\d{1,7}|#x[0-9A-Fa-f]{1,6});",
        r"`[^`\n]{1,200}`",
        r"<(?i:code>(?s:.{0,2000}?)</code)>",
    ]
)
# Items that only punctuation parts are one word, as in %d/%d. Brackets around it go with it.
_ITEMS = rf"[$€£#]?(?:{_ITEM})(?:[-/:_.,]?(?:{_ITEM}))*(?:%%?)?"
_ATTRIBUTES = r"""(?:[\s=](?:[^<>"']|"[^"]{0,2000}"|'[^']{0,2000}'){0,2000}+|/)?"""
_SPAN = re.compile(
    r"(?i:<(?P<program>script|style)[\s>](?:[^<]|<(?!/?(?P=program)))*+</(?P=program)>)"
    r"|(?:(?:\\r)?\\n)+(?![a-z])"  # a line break as a program spells it, and not as in C:\new
    rf"""|(?P<word>(?P<bracket>[<("“„«'‘])?{_ITEMS}(?(bracket)[>)"”“»'’]))"""
    rf"|<(?P<slash>/?)(?P<tag>[A-Za-z][\w:.-]{{0,60}}|\d{{1,2}}(?=/?>)){_ATTRIBUTES}>"
    r"|(?P<link>!?\[(?=[^\[\]]{0,500}\]\(\S{1,2000}?\)))"  # Markdown's
    r"|(?P<target>\]\((?:[^\s()]|\([^\s()]*\)){1,2000}+\))"
    r"|<!--(?s:.{0,2000}?)-->|<[!?][A-Za-z][^<>]{0,2000}>"
    rf"|{_EMOJI}"
)
_HINT = re.compile(rf"[<{{%$&`@\]\\]|://|(?i:www\.|mailto:)|{_PICTURE}")  # far faster than _SPAN
_POSITIONAL = re.compile(rf"%{_CONVERSION}|\{{(?:[:!][^{{}}]*)?\}}")
_BETWEEN_WORDS = re.compile(r"[\s\"'«».,:\u2010-\u2027]+")  # as &nbsp; and &quot; are
_VOID = frozenset(["br", "hr", "img", "input", "wbr"])


def find_spans(text: str) -> list[Span]:
    return list(map(_span, _SPAN.finditer(text))) if _HINT.search(text) else []


def with_words_spelled_out(text: str) -> str:
    """The entities in caf&eacute; and dog&#39;s are parts of words, with no place of their own."""

    def spelled(found: re.Match[str]) -> str:
        meant, (start, end) = html.unescape(found[0]), found.span()
        sides = text[start - 1 : start].isalpha(), text[end : end + 1].isalpha()
        is_part = all(sides) if meant in ("'", "’") else meant.isalpha() and any(sides)
        return meant if is_part else found[0]

    return _SPAN.sub(spelled, text) if "&" in text else text


def _span(found: re.Match[str]) -> Span:
    name = (found["tag"] or "").lower()
    if found["word"]:
        kind = Kind.POINT if _BETWEEN_WORDS.fullmatch(html.unescape(found[0])) else Kind.WORD
    elif found["target"] or found["slash"]:
        kind = Kind.CLOSING
    elif found["link"] or (name and name not in _VOID and not found[0].endswith("/>")):
        kind = Kind.OPENING
    else:
        kind = Kind.POINT
    return Span(found[0], kind, name, *found.span())
