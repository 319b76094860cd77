"""Labels as people write them: classes, numbers, and the tags that mark entities."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.cells import Number
from heedful.preprocessing.utils.text import printable, short, some_of

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_PLAINLY_ENTITY = re.compile(r"[BIES]|[BIESLU]-.+")
_ROLE_FIRST = re.compile(r"(?P<role>[BIMESLUWbimes])([-_](?P<type>.+))?")
_ROLE_LAST = re.compile(r"(?P<type>.+)[-_](?P<role>[BIMESLU])")
_AS_BIES = {"M": "I", "L": "E", "U": "S", "W": "S"}
_OUTSIDE = ("O", "o", "0", "-")
_SHOWN = 40
_COUNTS_SHOWN = 12
_MOST_CODES = 500
_IMBALANCE = 5  # the largest class, over the smallest


class Entity(NamedTuple):
    type: str
    first: int  # words
    last: int


class LabelNumbers(dict[str, int]):
    """The number of each label, also in another case or Unicode form.

    If their order is known to be that of the data, they are `numbered`, and a number will do too.
    """

    def __init__(self, labels: Sequence[str], numbered: bool = False) -> None:
        super().__init__((label, number) for number, label in enumerate(labels))
        self._loose = {label_key(label): number for label, number in reversed(self.items())}
        for number, label in enumerate(labels):
            if numbered or label == f"LABEL_{number}":  # as transformers calls one with no name
                self._loose.setdefault(str(number), number)
                self._loose.setdefault(f"{number}.0", number)

    @classmethod
    def of(cls, info: Mapping[str, Any]) -> Self:
        return cls(info["labels"] or (), info.get("numbered", False))

    def __missing__(self, label: str) -> int:
        self[label] = self._loose[label_key(label)]
        return self[label]

    def find(self, label: str) -> int | None:
        try:
            return self[label]
        except KeyError:
            return None


def label_key(label: str) -> str:
    """Equal for the spellings of one label."""
    return unicodedata.normalize("NFKC", label).lower().removeprefix("__label__")


def as_number(label: str, *, decimal_comma: bool = False) -> float | None:
    label = unicodedata.normalize("NFKC", label).replace("\u2212", "-")
    if decimal_comma:
        label = label.replace(",", ".")
    return float(label) if _NUMBER.fullmatch(label) and math.isfinite(float(label)) else None


def check_separator(mark: str, places: Mapping[str, str]) -> None:
    """Refuse real values, given with where each stands, in which `mark` may part thousands."""
    marked = [label for label in places if mark in label]
    if not marked or not all(map(_THOUSANDS.fullmatch, marked)) or isinstance(marked[0], Number):
        return
    # A point is the usual mark, so it takes more: 1.250 beside 950 or 3,5, but not 3.125 beside 5.
    others = [label.lstrip("+-") for label in places if mark not in label]
    is_padded = any(label.endswith("0") for label in marked)
    if mark == "," or any(1 < len(label) < 4 or "," in label or is_padded for label in others):
        name, way = ("comma", "a decimal point") if mark == "," else ("point", "a fourth decimal")
        raise InputError(
            f"{places[marked[0]]}: the {name} in {marked[0]!r} may mark thousands or decimals. "
            f"Write thousands with no mark, or a fraction with {way}."
        )


def may_be_codes(values: Collection[float], rows: int) -> bool:
    """Whether distinct numbers with fractions could be names, as 250.01 and 401.9, or 1.1 and 2.3.

    Those recur, and lie far apart, or close together far from 0, or count up from whole numbers.
    """
    fractions = [value % 1 for value in values]
    is_scale = all(min(x * 12 % 1, -x * 12 % 1) < 0.05 for x in fractions)  # as 4.5, 3.25 or 2.33
    if is_scale or min(values) < 0 or len(values) > min(_MOST_CODES, rows / 3):
        return False
    span = max(values) - min(values)
    return span > len(values) or span < min(values) / 100 or (span > 1 and max(fractions) < 0.5)


def counted(labels: list[str], counts: Counter[str]) -> str:
    """For the summary."""
    return some_of([f"{short(label)} ({counts[label]:,})" for label in labels], _COUNTS_SHOWN)


def in_order(labels: Iterable[str]) -> list[str]:
    """By value if all are numbers, and else as text: the order of the rows has no say."""
    ordered = sorted(labels)
    values = {label: value for label in ordered if (value := as_number(label)) is not None}
    return sorted(ordered, key=values.__getitem__) if len(values) == len(ordered) else ordered


def joined_label(labels: Collection[str]) -> tuple[str, str] | None:
    """One that looks like several, and its separator. Only | does so with no part that recurs."""
    for separator in "|,;#":
        split = {label: {p.strip(" []'\"") for p in label.split(separator)} for label in labels}
        counts = Counter(part for parts in split.values() for part in parts)
        for label, parts in split.items():
            if len(parts := parts - {""}) > 1 and (
                separator == "|" or any(counts[part] > 1 for part in parts)
            ):
                return label, separator
    return None


def is_imbalanced(counts: Iterable[int]) -> bool:
    """Whether accuracy could hide that one of the classes that occur is never found."""
    occurring = [count for count in counts if count]
    return max(occurring) >= _IMBALANCE * min(occurring)


def listed(labels: Sequence[str]) -> str:
    return some_of([printable(short(label)) for label in labels], _SHOWN)


def unknown_label(where: str, label: str, known: Sequence[str]) -> InputError:
    if label.removesuffix(".0").isdecimal() and all(as_number(each) is None for each in known):
        return InputError(
            f"{where}: the labels are numbers, such as {label[:_SHOWN]}, and nothing says which of "
            f"these each means: {listed(known)}. Give label_names=FILE, with the name of 0 on its "
            "first line, that of 1 on the next, and so on."
        )
    return InputError(
        f"{where}: the label {label[:_SHOWN]!r} is not among those of the training data, which "
        f"are: {listed(known)}. Mend it, or train on examples of it."
    )


@lru_cache(4_096)
def role_and_type(tag: str) -> tuple[str, str] | None:
    """("I", "PER") for I-PER, M-PER, I_PER and PER-I. The role is one of BIES."""
    parts = _ROLE_FIRST.fullmatch(tag) or _ROLE_LAST.fullmatch(tag)
    if parts is None:
        return None
    role = parts["role"].upper()
    return _AS_BIES.get(role, role), parts["type"] or ""


def stray_tags(tags: Collection[str]) -> list[str]:
    """Those that are no part of an entity, other than the one that means "outside"."""
    outside = next((tag for tag in _OUTSIDE if tag in tags), None)
    return [tag for tag in tags if tag != outside and role_and_type(tag) is None]


def marks_entities(tags: Collection[str]) -> bool:
    """Whether a tag set is IO, BIO, BIOES, BMES or BILOU, as parts of speech are not."""
    parts = {tag: found for tag in tags if (found := role_and_type(tag))}
    if not parts or stray_tags(tags):
        return False
    # NOUN-S and VERB-S are no entities: another spelling needs a tag that opens one.
    return all(map(_PLAINLY_ENTITY.fullmatch, parts)) or any(r == "B" for r, _ in parts.values())


def entities(tags: Sequence[str]) -> list[Entity]:
    """As the CoNLL script reads tags: one that can continue no entity opens one."""
    found: list[Entity] = []
    is_open = False
    for word, tag in enumerate(tags):
        role, type_ = role_and_type(tag) or ("O", "")
        if is_open and role in ("I", "E") and type_ == found[-1].type:
            found[-1] = found[-1]._replace(last=word)
        elif role != "O":
            found.append(Entity(type_, word, word))
        is_open = role in ("B", "I")
    return found
