"""A text as the sentences that a model translates one by one, and the way back."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from heedful.pipeline.inference.texts.protected import (
    BLOCK,
    NO_SPACE,
    WIDE_MARKS,
    Kind,
    Span,
    find_spans,
    with_words_spelled_out,
)
from heedful.preprocessing.instances.sentences import split_sentences

_BREAKS = "\n\r\x0b\x0c\x85\u2028\u2029"
_BREAK = re.compile(f"[{_BREAKS}]")
_ONE_LINE = re.compile(rf"([^{_BREAKS}]+)\r?\n")
_LANGUAGE_TAG = re.compile(r"\s*(>>[\w-]{1,30}<<)")
_LONG_QUOTE = re.compile(r'(?<![^\s])["“„«(]([^"“”„«»()]{60,}+)["”“»)]')
# English that runs on after a forgotten full stop: "... with a ball Two men sit ...".
_RUN_ON = re.compile(
    r"\b(?!(?:and|called|class|from|grade|letter|plan|said|says|the|titled|type|vitamin|with) )"
    r"[a-z]{3,}( +)(?=(?:A(?! (?:and|for|has|in|is|of|on|or|to|was) )|An|The|There|These|This|They"
    r"|It|He|She|We|Two|Three|Four|Several|Some|Many) [a-z]\S* \S+ \S)"
)
_SPACE = re.compile(r"\s")
_ENDS_UNSPACED = re.compile(f"[{WIDE_MARKS}\u3040-\u9fff][”’]?$")
_BLOCKS = """
    address article aside blockquote body button caption dd details div dl dt fieldset figcaption
    figure footer form h1 h2 h3 h4 h5 h6 head header hr html label legend li main nav ol option p
    pre section select summary table tbody td tfoot th thead title tr ul
"""
BLOCK_TAGS = frozenset([BLOCK, *_BLOCKS.split()])
# Where to part a sentence that is too long, the best first. A span is a run of NUL.
_PAUSES = [re.compile(each) for each in (r"[;:]\s+|[；：]", r",\s+|[，、]")]
_SPANS, _NO_SPAN = re.compile("\0+"), re.compile("[^\0]+")
_LONGEST_PART = 120  # characters


class Sentence(NamedTuple):
    text: str
    spans: list[Span]  # counted from the start of `text`
    tag: str  # such as >>fr<<, by which a multilingual model chooses its target language

    @property
    def stretches(self) -> list[tuple[int, int]]:
        """Of the text before each span, and after the last."""
        edges = [0, *(at for span in self.spans for at in (span.start, span.end)), len(self.text)]
        return list(zip(edges[::2], edges[1::2], strict=True))

    @property
    def parts(self) -> list[str]:
        return [self.text[start:end] for start, end in self.stretches]

    def copied(self) -> str:
        spans = [*(span.text for span in self.spans), ""]
        return "".join(map(str.__add__, self.parts, spans)).strip()

    def with_spans(self, more: Iterable[Span]) -> "Sentence":
        return self._replace(spans=sorted([*self.spans, *more], key=lambda s: (s.start, s.end)))


class Passage(NamedTuple):
    sentences: list[Sentence]
    gaps: list[str]  # the white space before each sentence, and after the last

    def joined(self, translations: Sequence[str]) -> str:
        """Line breaks stay as they were, and spaces follow the script of the translation."""
        first, *inner, last = self.gaps
        is_item = any(span.name == BLOCK for span in self.sentences[0].spans[:1])  # it is indented
        pieces = [first if _BREAK.search(first) or is_item else "", translations[0]]
        sides = zip(inner, pairwise(self.sentences), pairwise(translations), strict=True)
        for gap, (source, _), (before, after) in sides:
            if not _BREAK.search(gap):
                spaced = gap or _ENDS_UNSPACED.search(source.text[-2:])
                unspaced = _ENDS_UNSPACED.search(before[-2:]) and (
                    not gap or not before[-1].isalpha() or NO_SPACE.match(after)
                )
                gap = " " if spaced and not unspaced else ""
            pieces += gap, after
        return "".join([*pieces, last if _BREAK.search(last) else ""])


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def passage_of(text: str, *, split: bool, protect: bool, language: str | None) -> Passage:
    """It has at least one sentence, which may be blank."""
    if not split and not protect:
        return Passage([Sentence(text, find_spans(text, protect), "")], ["", ""])
    if line := _ONE_LINE.fullmatch(text):  # as a file yields it
        text = line[1]
    if not split:
        text = _BREAK.sub(" ", text)
    if protect:
        text = with_words_spelled_out(text)
    spans = find_spans(text, protect)
    return _passage(Sentence(text, spans, ""), _cuts(text, spans, language) if split else [])


def in_parts(sentence: Sentence) -> Passage:
    """Two or more, which end at a pause if there is one."""
    masked, cuts = _masked(sentence, "\0", "\0").rstrip(), [0]
    most = max(1, min(_LONGEST_PART, 2 * len(masked) // 3))
    while not (start := cuts[-1]) or len(masked) - start > _LONGEST_PART:
        end = start + most
        tries = [(pause, start + most // 4, end) for pause in _PAUSES]
        tries += (_SPACE, start + most // 2, end), (_SPACE, start + 1, start + _LONGEST_PART)
        tries += (_NO_SPAN, start, end), (_SPANS, start, len(masked))
        cuts.append(next(found.end() for each, *at in tries if (found := each.search(masked, *at))))
    return _passage(sentence, cuts[1:])


def padded_like(source: str, translation: str) -> str:
    """With the white space that the source has at its ends."""
    start = len(source) - len(source.lstrip())
    return source[:start] + translation.strip() + source[max(start, len(source.rstrip())) :]


def _passage(whole: Sentence, cuts: list[int]) -> Passage:
    text, spans, tag = whole
    starts = [span.start for span in spans]
    sentences: list[Sentence] = []
    gaps = [""]
    for start, end in pairwise([0, *cuts, len(text)]):
        if found := _LANGUAGE_TAG.match(text, start, end):
            gaps[-1] += text[start : found.start(1)]
            tag, start = found[1], found.end()
        piece = text[start:end]
        lead = len(piece) - len(piece.lstrip())
        gaps[-1] += "" if found else piece[:lead]
        if lead < len(piece):
            start += lead
            inside = spans[bisect_left(starts, start) : bisect_left(starts, end)]
            moved = [
                each._replace(start=each.start - start, end=each.end - start) for each in inside
            ]
            sentences.append(Sentence(text[start:end], moved, tag))
            gaps.append(piece[len(piece.rstrip()) :])
    if not sentences:
        return Passage([Sentence("", [], "")], [gaps[0], ""])
    return Passage(sentences, gaps)


def _masked(sentence: Sentence, word: str, other: str) -> str:
    """With each span as so many of one character, or of `word` if it has a word's place."""
    pieces = sentence.parts
    for index, (_, kind, _, start, end) in enumerate(sentence.spans):
        pieces[index] += ((word if kind is Kind.WORD else other) * (end - start)).capitalize()
    return "".join(pieces)


def _cuts(text: str, spans: list[Span], language: str | None) -> list[int]:
    """At line breaks, around the tags of blocks such as <li>, and between sentences."""
    # To the splitter a placeholder is a name, and a tag or an emoji is white space.
    masked = _masked(Sentence(text, spans, ""), "x", " ")
    fixed = {at for found in _BREAK.finditer(masked) for at in found.span()}
    fixed |= {at for span in spans if span.name in BLOCK_TAGS for at in (span.start, span.end)}
    breaks = (span.end for span in spans if span.name == "br")
    fixed |= {at for at in breaks if text[at : at + 2].lstrip()[:1].isupper()}
    masked, cuts = _SPACE.sub(" ", masked), set(fixed)
    openings = [*(span.start for span in spans if span.kind is Kind.OPENING), len(text)]
    for start, end in pairwise([0, *sorted(fixed), len(text)]):
        if has_letters(masked[start:end]):
            between = list(_between_sentences(masked, start, end, language))
            if between:  # only in a paragraph, so that a single sentence is never at risk
                between += (found.span(1) for found in _RUN_ON.finditer(masked, start, end))
            for last_end, next_start in between:
                # A tag that opens there belongs to the next sentence, and all else to the last.
                cuts.add(min(next_start, openings[bisect_left(openings, last_end)]))
    return sorted(cuts)


def _between_sentences(
    text: str, start: int, end: int, language: str | None
) -> Iterator[tuple[int, int]]:
    """Where a sentence of `text[start:end]` ends, and where the next starts."""
    last_end = None
    for sentence in filter(None, map(str.strip, split_sentences(text[start:end], language))):
        start = max(start, text.find(sentence, start, end))
        is_one_word = last_end == start and text[start - 1 : start + 1].isascii()  # Node.Js
        if last_end and not is_one_word and not text[last_end - 1].isalnum():
            yield last_end, start
        last_end = start + len(sentence)
        for quote in _LONG_QUOTE.finditer(text, start, last_end):  # the splitter keeps it whole
            yield from _between_sentences(text, *quote.span(1), language)
        start = last_end
