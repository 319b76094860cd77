"""Whether a file's offsets count characters, or UTF-16 units as a browser does.

The two differ after each character beyond U+FFFF, such as an emoji, which is two units.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable

from heedful.preprocessing.cleaning.spans import word_bounds
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.annotations import Annotation
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.spans import EntitySpan

UNITS = ("characters", "utf16")

_WIDE = re.compile("[\U00010000-\U0010ffff]")
_CLEAR_LEAD = 3  # a careless span may fit the wrong unit by chance


def from_utf16(text: str) -> Callable[[int], int]:
    """The characters before an offset in units. It is -1 for one within a character."""
    wide = [found.start() + before for before, found in enumerate(_WIDE.finditer(text))]

    def characters(offset: int) -> int:
        before = bisect_left(wide, offset)
        return -1 if before and wide[before - 1] == offset - 1 else offset - before

    return characters


def converted(text: str, spans: list[EntitySpan]) -> list[EntitySpan]:
    characters = from_utf16(text)
    return [span._replace(start=characters(span.start), end=characters(span.end)) for span in spans]


def unit_of(annotations: Iterable[Annotation]) -> str:
    """The one that the spans' own text fits, or else the edges of words."""
    votes, where = Counter[str](), ""
    for (text,), spans, file, line, _ in annotations:
        differing = [
            two for two in zip(spans, converted(text, spans), strict=True) if two[0] != two[1]
        ]
        starts, ends = map(set, zip(*word_bounds(text), strict=True)) if differing else ((), ())
        for readings in differing:
            where = where or place(file, line)
            one, other = (
                -1 if _fault(text, span) else (span.start in starts) + (span.end in ends)
                for span in readings
            )
            if one != other:
                votes[UNITS[other > one]] += 1
            elif one == 2 and readings[0].quoted is None:
                votes["both"] += 1
    for unit, rival in UNITS, UNITS[::-1]:
        if votes[unit] > _CLEAR_LEAD * votes[rival]:
            return unit
    if not votes.total():
        return UNITS[0]
    raise InputError(
        f"{where}: these offsets may count characters, as Python does, or UTF-16 units, as a "
        "browser does, and after an emoji the two give other entities. Add offsets=characters or "
        "offsets=utf16."
    )


def check_spans(text: str, spans: list[EntitySpan], file: str, line: int) -> None:
    for span in spans:
        if fault := _fault(text, span):
            raise InputError(
                f"{place(file, line)}: the span from {span.start:,} to {span.end:,} {fault}. "
                "Offsets count characters or UTF-16 units from 0, not bytes, and a span stops "
                "before its end."
            )


def _fault(text: str, span: EntitySpan) -> str | None:
    if not 0 <= span.start <= span.end <= len(text):
        return f"does not lie in the text, which has {len(text):,} characters"
    found = text[span.start : span.end]
    if span.quoted is not None and _squeezed(span.quoted) != _squeezed(found):
        return f"holds {found[:40]!r}, and the file says {span.quoted[:40]!r}"
    return None


def _squeezed(text: str) -> str:
    return "".join(text.replace("\\n", "").split())  # Label Studio spells out a line break
