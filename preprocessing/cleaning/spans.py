"""From spans of characters to a tag for each word."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from heedful.preprocessing.readers.spans import EntitySpan
from heedful.preprocessing.utils.text import THAI_TO_KHMER

# Scripts that have no spaces between words: Thai, Lao, Burmese, Khmer, kana and Chinese.
_UNSPACED = re.compile(
    f"[{THAI_TO_KHMER}\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U000323af]"
)
_ZERO_WIDTH_SPACE = "\u200b"


class Aligned(NamedTuple):
    words: list[str]
    tags: list[str]  # in BIO
    changed: list[tuple[str, EntitySpan]]  # what became of those that the tags do not hold exactly


def word_bounds(text: str) -> list[tuple[int, int]]:
    """A word is a run of letters and digits, or any other visible character, with its marks.

    No vocabulary has a say, since some take "Oslo." for one word, and an entity is whole words.
    """
    bounds: list[tuple[int, int]] = []
    in_word = in_run = False
    for at, character in enumerate(text):
        category = unicodedata.category(character)
        if category[0] == "Z" or category == "Cc" or character == _ZERO_WIDTH_SPACE:
            in_word = in_run = False
        elif category[0] == "M" and in_word:
            bounds[-1] = bounds[-1][0], at + 1
        elif category != "Cf":  # as a soft hyphen, which neither parts a word nor ends one
            joins = category[0] in "LN" and not _UNSPACED.match(character)
            bounds.append((bounds.pop()[0] if joins and in_run else at, at + 1))
            in_word, in_run = True, joins
    return bounds


def align(text: str, spans: Iterable[EntitySpan]) -> Aligned:
    """A span takes each word that it touches. Of spans that share a word, the longest stays."""
    bounds = word_bounds(text)
    distinct = {span[:3]: span for span in spans}.values()
    tags, changed = ["O"] * len(bounds), []
    for span in sorted(distinct, key=lambda span: (span.start - span.end, span[:3])):
        first = bisect_right(bounds, span.start, key=lambda word: word[1])
        past = bisect_left(bounds, span.end, key=lambda word: word[0])
        if first >= past or span.start == span.end:
            changed.append(("spans_with_no_word_left_out", span))
        elif set(tags[first:past]) != {"O"}:
            changed.append(("overlapping_spans_left_out", span))
        else:
            tags[first:past] = [f"B-{span.type}", *[f"I-{span.type}"] * (past - first - 1)]
            if bounds[first][0] < span.start or span.end < bounds[past - 1][1]:
                changed.append(("spans_widened_to_whole_words", span))
    return Aligned([text[start:end] for start, end in bounds], tags, changed)
