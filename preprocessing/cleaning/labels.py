"""Labels as people write them: classes, numbers, and the tags that mark entities."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from heedful.preprocessing.errors import InputError

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_ENTITY_TAG = re.compile(r"[BIES]|[BIESLU]-.+")
_SHOWN = 40


class Entity(NamedTuple):
    type: str
    first: int  # words
    last: int


def as_number(label: str, *, decimal_comma: bool = False) -> float | None:
    label = unicodedata.normalize("NFKC", label).replace("\u2212", "-")
    if decimal_comma:
        label = label.replace(",", ".")
    return float(label) if _NUMBER.fullmatch(label) and math.isfinite(float(label)) else None


def in_order(labels: Iterable[str]) -> list[str]:
    """By value if all are numbers, and else as text: the order of the rows has no say."""
    ordered = sorted(labels)
    values = {label: value for label in ordered if (value := as_number(label)) is not None}
    return sorted(ordered, key=values.__getitem__) if len(values) == len(ordered) else ordered


def listed(labels: Sequence[str]) -> str:
    return ", ".join(
        [label[:_SHOWN] for label in labels[:_SHOWN]] + ["..."] * (len(labels) > _SHOWN)
    )


def unknown_label(where: str, label: str, known: Sequence[str]) -> InputError:
    return InputError(
        f"{where}: the label {label[:_SHOWN]!r} is not among those of the training data, which "
        f"are: {listed(known)}. Mend it, or train on examples of it."
    )


def is_entity_tag(tag: str) -> bool:
    return bool(_ENTITY_TAG.fullmatch(tag))


def marks_entities(tags: Iterable[str]) -> bool:
    """Whether a tag set is IO, BIO, BIOES or BILOU, as parts of speech are not."""
    marks = [tag for tag in tags if tag != "O"]
    return bool(marks) and all(map(is_entity_tag, marks))


def entities(tags: Sequence[str]) -> list[Entity]:
    """As the CoNLL script reads tags: one that can continue no entity opens one."""
    found: list[Entity] = []
    is_open = False
    for word, tag in enumerate(tags):
        role, _, type_ = tag.partition("-")
        if is_open and role in ("I", "E", "L") and type_ == found[-1].type:
            found[-1] = found[-1]._replace(last=word)
        elif tag != "O":
            found.append(Entity(type_, word, word))
        is_open = role in ("B", "I")
    return found
