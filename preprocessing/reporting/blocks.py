"""The parts of a page, as plain values. A macro of each one's name draws and escapes it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

import numpy as np

from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.text import short

MOST_EXAMPLES = 2_000  # in a list
LIST_BYTES = 1_500_000
MOST_ROWS = 500  # of a table
LONGEST_TEXT = 1_200  # characters
OTHERS = "(others)"  # the classes that a matrix does not name

_EXAMPLE_BYTES, _FIELD_BYTES, _MARK_BYTES = 300, 70, 60  # the most that their markup takes
# Control characters, half characters, and those that would turn the text around them.
_UNSEEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKUP = re.compile(r"<[^<>]*>|\[\w+\]")  # also special tokens
_INITIAL = re.compile(r"\b[^\W\d_]")

Mark = Literal["", "right", "wrong", "missed", "masked", "random", "unchanged", "folded"]


class Piece(NamedTuple):
    text: str
    mark: Mark = ""
    note: str = ""  # in small type after it
    above: str = ""  # and over it


Marked = Sequence[Piece]


class Link(NamedTuple):
    """It shows the examples of one kind."""

    text: str | int
    kind: str
    section: str = "mistakes"  # its anchor


class Example(NamedTuple):
    where: str
    fields: dict[str, Marked]
    figures: dict[str, float]  # to show, and to sort by
    kinds: Sequence[str] = ()  # to filter by
    link: Link | None = None


@dataclass(frozen=True)
class ExampleList:
    shown: list[Example]
    caption: str
    totals: Mapping[str, int] = field(default_factory=dict)  # by kind, with those left out

    @classmethod
    def of(
        cls, examples: Iterable[Example], total: int, what: str, chosen: str, share: float = 1
    ) -> "ExampleList":
        """As many as fit that `share` of a list's room. `chosen` says which come first."""
        shown, size, kinds = [], 0, set[str]()
        for example in islice(examples, int(share * MOST_EXAMPLES)):
            if (size := size + _bytes(example, set(example.kinds) - kinds)) > share * LIST_BYTES:
                break
            kinds.update(example.kinds)
            shown.append(example)
        if len(shown) == total:
            return cls(shown, f"All {what}: {total:,}." if total else f"There are no {what}.")
        left_out = f"The other {total - len(shown):,} are left out."
        return cls(shown, f"{len(shown):,} of {total:,} {what}: {chosen}. {left_out}")

    @classmethod
    def by_kind(
        cls,
        kinds: Mapping[int, Sequence[str]],
        example: Callable[[int], Example],
        what: str,
        order: str,
        share: float,
    ) -> "ExampleList":
        """Of the rows that `kinds` has, in its `order`. The kinds take turns to fill the room."""
        totals, turns = Counter[str](), {}
        for row, its_kinds in kinds.items():
            totals.update(its_kinds)
            turns[row] = min(map(totals.__getitem__, its_kinds))
        rows = sorted(kinds, key=turns.__getitem__)
        examples = (example(row)._replace(kinds=kinds[row]) for row in rows)
        fitting = cls.of(examples, len(rows), what, "the first of each kind", share)
        held = dict(zip(rows, fitting.shown, strict=False))
        caption = f"{fitting.caption} {order}" if len(held) > 1 else fitting.caption
        return cls([held[row] for row in kinds if row in held], caption, totals)

    @property
    def kinds(self) -> dict[str, int]:
        """Each with its place in the menu."""
        names = sorted({kind for example in self.shown for kind in example.kinds})
        return {name: place for place, name in enumerate(names, 1)}

    @property
    def marks(self) -> set[Mark]:
        fields = (marked for example in self.shown for marked in example.fields.values())
        return {piece.mark for marked in fields for piece in marked}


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
    caption: str


@dataclass(frozen=True)
class Matrix:
    names: list[str]
    counts: list[list[int]]  # a row for each true class
    caption: str

    def kind(self, wanted: str, given: str) -> str:
        """Of the examples behind a cell."""
        row, column = (name if name in self.names else OTHERS for name in (wanted, given))
        return f"{row}: right" if wanted == given else f"{row} taken for {column}"


class AttentionMap(NamedTuple):
    about: Example
    target: list[str]
    source: list[str]
    weights: str  # (layers, heads, target, source) bytes in base64, where 255 is 1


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
    text: str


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


def distinct(names: Iterable[str]) -> list[str]:
    """Short names. Those that would then look alike get their numbers."""
    counts = Counter(cut := list(map(short, names)))
    return [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(cut, 1)]


def direction(text: str) -> str:
    """That of most of its words, since the first may be a foreign name or a tag."""
    initials = [] if text.isascii() else _INITIAL.findall(_MARKUP.sub(" ", text))
    words = Counter(map(unicodedata.bidirectional, initials))
    return "rtl" if words["R"] + words["AL"] >= max(1, words["L"]) else "ltr"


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


def _bytes(example: Example, new_kinds: set[str]) -> int:
    pieces = [piece for marked in example.fields.values() for piece in marked]
    texts = [example.where, *new_kinds, *new_kinds, *example.fields]
    text = "".join([*texts, *(piece.text + piece.note for piece in pieces)])
    markup = _FIELD_BYTES * (len(example.fields) + len(example.figures) + len(new_kinds))
    markup += len("1000 ") * len(example.kinds)
    markup += _MARK_BYTES * sum(bool(piece.mark or piece.note) for piece in pieces)
    return _EXAMPLE_BYTES + markup + len(escape(visible(text)).encode())
