"""The parts of a text that must come out as they went in: tags, placeholders, addresses, emoji."""

import html
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from heedful.pipeline.inference.texts.icu import icu_arguments
from heedful.preprocessing.utils.text import THAI_TO_KHMER


class Kind(Enum):
    WORD = auto()  # it has a word's place in the sentence
    POINT = auto()  # the sentence is whole without it
    OPENING = auto()
    CLOSING = auto()


class Span(NamedTuple):
    text: str  # as it comes out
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
IN_A_WORD = rf"[^\s!-/:-@\[-`{{-~¡«»¿।،؟\u2010-\u206f\ufdd0-\ufdef{WIDE_MARKS}{UNSPACED}]"
LETTER = rf"[^\W{UNSPACED}]"
NO_SPACE = re.compile(f"[{UNSPACED}{WIDE_MARKS}]")

BLOCK, ICU = "#block", "#icu"  # names of spans; no sentence crosses a block's edge
# What stands for a document's own markup: Unicode keeps U+FDD0 to U+FDEF for a program's use.
MARKER = re.compile("\ufdd0(?P<kind>[1-4]) (?P<number>[0-9]+) (?P<name>[^\ufdd0\ufdd1]*)\ufdd1")

_PICTURE = (
    "[\U0001f000-\U0001faff\u2600-\u27bf\u2b00-\u2bff\u231a\u231b\u2328\u23cf\u23e9-\u23fa"
    "\u2194-\u2199\u21a9\u21aa\u25aa\u25ab\u25b6\u25c0\u25fb-\u25fe\u2934\u2935©®™]"
    "|[0-9#*]\ufe0f?\u20e3|[^\\s]\ufe0f"
)
_EMOJI = f"(?:(?:{_PICTURE})[\ufe0e\ufe0f\u200d\U000e0020-\U000e007f]*)+"
_IN_URL = rf"[^\s<>\"“”„«»()\[\]\U0001f000-\U0001faff{UNSPACED}{WIDE_MARKS}]"
_URL = (
    rf"(?:(?<![A-Za-z0-9])[A-Za-z][A-Za-z0-9]{{1,15}}://|(?<!{LETTER})(?i:www\.|mailto:))"
    rf"(?:{_IN_URL}|(?<=[/=#_])[{UNSPACED}]++|\({_IN_URL}*\)|\[{_IN_URL}*\])+(?<![.,;:!?'’…*])"
)
_EMAIL = (
    rf"(?<!{LETTER}){LETTER}(?:{LETTER}|[.+%'-]){{0,63}}+"
    rf"@(?:(?:{LETTER}|-){{1,63}}\.){{1,8}}{LETTER}{{2,63}}"
)
_CONVERSION = (
    r"[-+0#']{0,3}(?:\d{1,3}|\*)?(?:\.(?:\d{1,3}|\*))?(?:<PRI\w{2,8}>|[A-Za-z]{1,20}+|[#@]\w*@?)"
)
_IN_BRACES = r"(?:[^{}\n]|\{(?:[^{}\n]|\{[^{}\n]{0,200}\}){0,200}+\}){0,200}+"
_PROSE = r"(?![{%#])[^{}\n]{0,200}?\b[^\W\d_]++ [^\W\d_]++ [^\W\d_]"  # three words in a row
_NOT_TRANSLATED = r"""[^<>]{0,500}(?:\stranslate=["']?no\b|\bnotranslate\b)"""
_ITEM = "|".join(
    [
        _URL,
        _EMAIL,
        rf"[$#%]\{{{_IN_BRACES}\}}|\{{(?!{_PROSE}){_IN_BRACES}\}}",
        r"%[A-Za-z_]\w{1,40}%(?!\w)|(?<!\d)%[1-9](?![\d$.A-Za-z])|%%",
        rf"(?<!\d)(?!(?<=\d )%[a-z]{{3}})%(?:\(\w+\)|<\w+>|\d\$)?{_CONVERSION}|(?<!\d)%[1-9](?!\d)",
        r"(?<!\w)\$(?:\w*\([\w.:-]{1,80}\)|[A-Za-z_]\w+\$?)",
        r"(?<![^\s(\"'“„«]):[a-z_]\w+:?|\b__\w{1,60}__\b|\[\[[\w.:-]{1,60}\]\]|<%.{1,200}?%>",
        r"\b[A-Z]:\\[\w\\.-]*[\w\\]|(?<![^\s(\"'])[~.]{0,2}(?:/[\w.-]*\w){2,}/?",
        r"(?a:(?<![\w./-])[\w./-]{0,100}\w\.(?:com|org|net|edu|gov|io|txt|pdf|html|json|csv|md|py)"
        r"\b(?:[./][\w./-]*[\w/])?)",
        r"&(?:[A-Za-z]\w{1,30}|#\d{1,7}|#x[0-9A-Fa-f]{1,6});",
        r"(?<![\w`])`[^`\n]{1,200}`(?![\w`])",
    ]
)
# Items that only punctuation parts are one word, as in %d/%d. Brackets around it go with it.
_ITEMS = rf"[$€£#]?(?:{_ITEM})(?:[-/:_.,]?(?:{_ITEM}))*(?:%%?)?"
# Two words with no = after a tag's name are prose, as in <wearing a hat>.
_ATTRIBUTES = (
    r"""(?:(?=[^<>=]{0,2000}=)[\s=](?:[^<>"']|"[^"]{0,2000}"|'[^']{0,2000}'){0,2000}+"""
    r"|(?:\s+[\w-]+)?\s*/?)"
)
_BULLETS = r"^[ \t]*+(?P<bullets>(?:(?:[-*+–—]|>+|#{1,6}|\d{1,3}\))[ \t]+|[•◦▪‣·][ \t]*)++)"
_SPAN = re.compile(
    rf"{_BULLETS}"
    r"|(?i:<(?P<program>script|style)[\s>](?:[^<]|<(?!/?(?P=program)))*+</(?P=program)>)"
    r"|(?:(?:\\r)?\\n)+(?![a-z])"  # a line break as a program spells it, and not as in C:\new
    rf"""|(?P<word>(?P<bracket>[<("“„«'‘])?{_ITEMS}(?(bracket)[>)"”“»'’])"""
    rf"|(?i:<(?P<kept>code|kbd|pre|samp|\w++(?={_NOT_TRANSLATED}))[\s>](?s:.{{0,2000}}?)"
    r"</(?P=kept)>))"
    rf"|<(?P<slash>/?)(?P<tag>[A-Za-z][\w:.-]{{0,60}}+|\d{{1,2}}(?=/?>)){_ATTRIBUTES}>"
    # Markdown's links and bold type.
    r"|(?P<link>!?\[(?=[^\[\]]{0,500}\]\(\S{1,2000}?\))|(?<!\w)\*\*(?=\w[^*]{0,500}\*\*))"
    r"|(?P<target>\]\((?:[^\s()]|\([^\s()]*\)){1,2000}+\)|(?<=[^\s*])\*\*(?![\w*]))"
    r"|<!--(?s:.{0,2000}?)-->|<[!?][A-Za-z][^<>]{0,2000}>"
    rf"|{_EMOJI}",
    re.MULTILINE,
)
# Far faster than _SPAN.
_HINT = re.compile(rf"(?m)[<{{%$&`@\]\\:*_/]|(?i:www\.)|\.[a-z]|{_PICTURE}|{_BULLETS}")
_POSITIONAL = re.compile(rf"%{_CONVERSION}|\{{(?:[:!][^{{}}]*)?\}}")
_BETWEEN_WORDS = re.compile(r"[\s\"'«».,:\u2010-\u2027]+")  # as &nbsp; and &quot; are
VOID = re.findall(r"\w+", "area base br col embed hr img input link meta param source track wbr")


def marker(kind: Kind, number: int, name: str) -> str:
    return f"\ufdd0{kind.value} {number} {name}\ufdd1"


def find_spans(text: str, protect: bool = True) -> list[Span]:
    """Without `protect`, only a document's own markup."""
    spans, start = list[Span](), 0
    for first, last in icu_arguments(text) if protect else ():
        spans += _spans_within(text, start, first, protect)
        spans.append(Span(text[first:last], Kind.WORD, ICU, first, last))
        start = last
    return [*spans, *_spans_within(text, start, len(text), protect)]


def _spans_within(text: str, start: int, end: int, protect: bool) -> Iterator[Span]:
    for found in [*MARKER.finditer(text, start, end), None]:
        stop = found.start() if found else end
        if protect and _HINT.search(text, start, stop):
            yield from map(_span, _SPAN.finditer(text, start, stop))
        if found:
            yield Span(found[0], Kind(int(found["kind"])), found["name"], *found.span())
            start = found.end()


def with_words_spelled_out(text: str) -> str:
    """The entities in caf&eacute; and dog&#39;s are parts of words, with no place of their own."""

    def spelled(found: re.Match[str]) -> str:
        meant, (start, end) = html.unescape(found[0]), found.span()
        sides = text[start - 1 : start].isalpha(), text[end : end + 1].isalpha()
        is_part = all(sides) if meant in ("'", "’") else meant.isalpha() and any(sides)
        return meant if is_part else found[0]

    return _SPAN.sub(spelled, text) if "&" in text else text


def _span(found: re.Match[str]) -> Span:
    if bullets := found["bullets"]:
        start, bullets = found.start("bullets"), bullets.rstrip()
        return Span(bullets, Kind.POINT, BLOCK, start, start + len(bullets))
    name = (found["tag"] or "").lower()
    if found["word"]:
        kind = Kind.POINT if _BETWEEN_WORDS.fullmatch(html.unescape(found[0])) else Kind.WORD
    elif found["target"] or found["slash"]:
        kind = Kind.CLOSING
    elif found["link"] or (name and name not in VOID and not found[0].endswith("/>")):
        kind = Kind.OPENING
    else:
        kind = Kind.POINT
    return Span(found[0], kind, name, *found.span())
