"""From spans of characters to a tag for each word."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from heedful.preprocessing.readers.spans import EntitySpan
from heedful.preprocessing.utils.text import THAI_TO_KHMER

# Scripts that have no spaces between words: Thai, Lao, Burmese, Khmer, kana and Chinese.
_UNSPACED = re.compile(
    f"[{THAI_TO_KHMER}\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U000323af]"
)
_ZERO_WIDTH_SPACE = "\u200b"
_FEWEST_JOINED = 3
_TO_JOIN_WITHIN = 0.05  # of the times that such a mark stands apart at the edge of a word
_SHARE_OF_CHARACTERS = 0.98  # of the words, where each character is one
_ALPHANUMERIC = ("LN",)

NO_WORD = "spans_with_no_word_left_out"

Bounds = list[tuple[int, int]]


class Splitting(NamedTuple):
    """How a tagger's data was split into words. It holds none of them."""

    runs: Sequence[str] = _ALPHANUMERIC  # the groups of Unicode categories that run together
    joins: Sequence[str] = ()  # the `_contacts` at which a word goes on

    def bounds(self, text: str) -> Bounds:
        pieces = word_bounds(text, self.runs)
        if not self.joins:
            return pieces
        kinds, joins = "".join(_kind(text[a:b]) for a, b in pieces), set(self.joins)
        cuts = {at for at in range(1, len(pieces)) if pieces[at - 1][1] < pieces[at][0]}
        cuts |= {0, len(pieces)}
        for _ in range(2):  # a cut may leave a mark at the edge of a word
            for first, past in pairwise(sorted(cuts)):
                contacts = enumerate(_contacts(kinds[first:past]), first + 1)
                cuts.update(at for at, each in contacts if joins.isdisjoint((each, each[:2])))
        return [(pieces[first][0], pieces[past - 1][1]) for first, past in pairwise(sorted(cuts))]


# A span may end at any mark, and where digits meet letters, as in 5mg.
FOR_SPANS = Splitting(runs=("L", "N"))


def splitting_of(sentences: Iterable[Sequence[str]]) -> Splitting:
    """Two kinds of piece stay together if they do so more often than they stand apart."""
    shape = cache(lambda word: "".join(_kind(word[a:b]) for a, b in word_bounds(word)))
    shapes, neighbours, lengths = Counter[str](), Counter[tuple[str, str]](), Counter[int]()
    for words in sentences:
        lengths.update(map(len, words))
        found = [each for word in words if " " not in word and (each := shape(word))]
        shapes.update(found)
        neighbours.update(pairwise(found))
    if lengths[1] > _SHARE_OF_CHARACTERS * lengths.total():
        return Splitting(runs=())
    joined, apart = Counter[str](), Counter[str]()
    for kinds, count in shapes.items():
        for contact in _contacts(kinds):
            joined[contact] += count
    for (left, right), count in neighbours.items():
        apart[_contacts(left + right)[len(left) - 1]] += count
    joins = (
        contact
        for contact, count in joined.items()
        if count >= _FEWEST_JOINED and "字" not in contact  # or a clause would be one word
        if count > apart[contact] + _TO_JOIN_WITHIN * apart[contact[:2]]
    )
    return Splitting(joins=sorted(joins))


def _kind(piece: str) -> str:
    """A mark itself, or a character that stands for all like it: "x" for an initial."""
    if _UNSPACED.match(piece):
        return "字" if unicodedata.name(piece[0], "").startswith("CJK") else "あ"
    if piece[0].isalnum():
        return "0" if piece.isdigit() else "x" if len(piece) == 1 else "a"
    is_mark = piece[0].isascii() or unicodedata.category(piece[0])[0] == "P"
    return piece[0].replace("\u2019", "'") if is_mark else "☺"


def _contacts(kinds: str) -> list[str]:
    """Each two pieces that touch, and whether letters or digits stand on both sides."""
    solid = [at for at, kind in enumerate(kinds) if kind.isalnum()] or [0]
    return [
        f"{left}{right} within" if solid[0] <= at < solid[-1] else left + right
        for at, (left, right) in enumerate(pairwise(kinds))
    ]


class Aligned(NamedTuple):
    words: list[str]
    tags: list[str]  # in BIO
    changed: list[tuple[str, EntitySpan]]  # what became of those that the tags do not hold exactly


def word_bounds(text: str, runs: Sequence[str] = _ALPHANUMERIC) -> Bounds:
    """A word is a run of letters and digits, or any other visible character, with its marks.

    No vocabulary has a say, since some take "Oslo." for one word, and an entity is whole words.
    """
    bounds: Bounds = []
    groups = {category: group for group in runs for category in group}
    in_word, run = False, None
    for at, character in enumerate(text):
        category = unicodedata.category(character)
        if category[0] == "Z" or category == "Cc" or character == _ZERO_WIDTH_SPACE:
            in_word, run = False, None
        elif category[0] == "M" and in_word:
            bounds[-1] = bounds[-1][0], at + 1
        elif category != "Cf":  # as a soft hyphen, which neither parts a word nor ends one
            group = None if _UNSPACED.match(character) else groups.get(category[0])
            bounds.append((bounds.pop()[0] if group and group == run else at, at + 1))
            in_word, run = True, group
    return bounds


def align(text: str, spans: Iterable[EntitySpan], bounds: Bounds) -> Aligned:
    """A span takes each word that it touches. Of spans that share a word, the longest stays."""
    distinct = {span[:3]: span for span in spans}.values()
    tags, changed = ["O"] * len(bounds), []
    for span in sorted(distinct, key=lambda span: (span.start - span.end, span[:3])):
        first = bisect_right(bounds, span.start, key=lambda word: word[1])
        past = bisect_left(bounds, span.end, key=lambda word: word[0])
        if first >= past or span.start == span.end:
            changed.append((NO_WORD, span))
        elif set(tags[first:past]) != {"O"}:
            changed.append(("overlapping_spans_left_out", span))
        else:
            tags[first:past] = [f"B-{span.type}", *[f"I-{span.type}"] * (past - first - 1)]
            if bounds[first][0] < span.start or span.end < bounds[past - 1][1]:
                changed.append(("spans_widened_to_whole_words", span))
    return Aligned([text[start:end] for start, end in bounds], tags, changed)
