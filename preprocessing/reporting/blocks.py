"""The parts of a page, as plain values. A macro of each one's name draws and escapes it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

import numpy as np

from heedful.preprocessing.utils.arrays import Array

MOST_EXAMPLES = 2_000  # in a list
LIST_BYTES = 1_500_000
MOST_ROWS = 500  # of a table
LONGEST_TEXT = 1_200  # characters
LONGEST_NAME = 60

_EXAMPLE_BYTES, _FIELD_BYTES, _MARK_BYTES = 200, 60, 60  # the most that their markup takes
# Control characters, half characters, and those that would turn the text around them.
_UNSEEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

Mark = Literal["", "right", "wrong", "missed", "masked", "random", "unchanged"]


class Piece(NamedTuple):
    text: str
    mark: Mark = ""
    note: str = ""  # in small type after it
    above: str = ""  # and over it


Marked = Sequence[Piece]


class Example(NamedTuple):
    where: str
    fields: dict[str, Marked]
    figures: dict[str, float]  # to show, and to sort by
    kinds: Sequence[str] = ()  # to filter by


@dataclass(frozen=True)
class ExampleList:
    shown: list[Example]
    caption: str

    @classmethod
    def of(
        cls, examples: Iterable[Example], total: int, what: str, chosen: str, share: float = 1
    ) -> "ExampleList":
        """As many as fit that `share` of a list's room. `chosen` says which come first."""
        shown, size = [], 0
        for example in islice(examples, int(share * MOST_EXAMPLES)):
            if (size := size + _bytes(example)) > share * LIST_BYTES:
                break
            shown.append(example)
        if len(shown) == total:
            return cls(shown, f"All {what}: {total:,}." if total else f"There are no {what}.")
        left_out = f"The other {total - len(shown):,} are left out."
        return cls(shown, f"{len(shown):,} of {total:,} {what}: {chosen}. {left_out}")

    @property
    def kinds(self) -> list[str]:
        return sorted({kind for example in self.shown for kind in example.kinds})


class Share(float):
    """A table's cell from 0 to 1, which shows in percent."""


@dataclass(frozen=True)
class Table:
    """A row starts with its name. Any other float is a score up to 100, and an int is a count."""

    columns: Sequence[str]  # none gives no heading
    rows: Sequence[Sequence[Any]]
    caption: str = ""


@dataclass(frozen=True)
class Histogram:
    bars: dict[str, int]  # a count of records under each bar's name
    ends: tuple[str, str]  # the labels of its axis
    caption: str


@dataclass(frozen=True)
class Matrix:
    names: list[str]
    counts: list[list[int]]  # a row for each true class
    caption: str


class AttentionMap(NamedTuple):
    target: list[str]
    source: list[str]
    weights: str  # (layers, heads, target, source) bytes in base64, where 255 is 1

    @property
    def direction(self) -> list[str]:
        """Of each side, by most of its letters: the first word may be [CLS]."""
        texts = ("".join(side[1:-1]) for side in (self.target, self.source))
        letters = (Counter(map(unicodedata.bidirectional, text)) for text in texts)
        return ["rtl" if each["R"] + each["AL"] > each["L"] else "ltr" for each in letters]


@dataclass(frozen=True)
class Attention:
    maps: list[AttentionMap]
    layers: int
    heads: int
    sides: tuple[str, str]  # the names of target and source
    caption: str


class Tile(NamedTuple):
    name: str
    value: str
    rivals: dict[str, str]


@dataclass(frozen=True)
class Tiles:
    tiles: list[Tile]


@dataclass(frozen=True)
class Callout:
    text: str
    tone: Literal["good", "warning", "neutral"]


@dataclass(frozen=True)
class Note:
    text: str | Marked


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[object]
    headed: bool = True

    @property
    def anchor(self) -> str:
        return self.title.lower().replace(" ", "-")


def plain(text: str) -> Marked:
    return [Piece(clipped(text))]


def clipped(text: str, longest: int = LONGEST_TEXT) -> str:
    more = len(text) - longest
    return text if more <= 0 else f"{text[:longest]}… ({more:,} more characters)"


def short(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"


def visible(text: str) -> str:
    """Unlike a terminal, a page keeps the joiners and spaces that a script needs."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text)


def spread(total: int, count: int) -> Array:
    """Up to `count` evenly spaced indices."""
    return np.linspace(0, total - 1, min(total, count)).round().astype(np.int64)


def worst_and_spread(order: Array) -> Iterator[int]:
    """All of `order`, so that any start of it is half its first ones and half a fair sample."""
    sample = np.random.default_rng(0).permutation(order)[:MOST_EXAMPLES]
    return iter(dict.fromkeys(chain(*zip(order.tolist(), sample.tolist(), strict=False))))


def _bytes(example: Example) -> int:
    pieces = [piece for marked in example.fields.values() for piece in marked]
    texts = [example.where, *example.kinds, *example.kinds, *example.fields]
    text = "".join([*texts, *(piece.text + piece.note for piece in pieces)])
    markup = _FIELD_BYTES * (len(example.fields) + len(example.figures) + len(example.kinds))
    markup += _MARK_BYTES * sum(bool(piece.mark or piece.note) for piece in pieces)
    return _EXAMPLE_BYTES + markup + len(escape(visible(text)).encode())
