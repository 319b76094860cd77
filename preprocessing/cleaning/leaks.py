"""Which records of a large corpus give held texts away. The corpus is seen a block at a time."""

import re
from collections.abc import Sequence
from itertools import chain

import numpy as np

from heedful.preprocessing.cleaning.overlap import ROWS_OF_A_PHRASE, is_short, overlapping
from heedful.preprocessing.utils.arrays import Array

Sides = Sequence[Sequence[str]]  # the texts of some records, by side

LANGUAGE_TAG = re.compile(r"\s*(>>[\w-]+<<|<2[\w-]+>|__[\w-]+__)")


def linked(held: Sequence[str], sides: Sides, share: float) -> tuple[Array, Array]:
    """The first held text that each is linked to: (held,), and (records, sides) with -1 if none."""
    texts = [x[tag.end() :] if (tag := LANGUAGE_TAG.match(x)) else x for x in chain(held, *sides)]
    keys = np.fromiter(map(hash, texts), np.int64, len(texts)).view(np.uint64)
    firsts = overlapping(texts[: len(held)], texts[len(held) :], keys, share)
    of_records = firsts[len(held) :].reshape(len(sides), -1).T
    return firsts[: len(held)], np.where(of_records < len(held), of_records, -1)


def hits_of(held: Sequence[str], sides: Sides, share: float, start: int) -> Array:
    """(hits, 1 + sides): a record's number from `start` on, and what `linked` gives for it."""
    found = linked(held, sides, share)[1]
    rows = np.flatnonzero(found.max(1) >= 0)
    return np.column_stack([start + rows, found[rows]])


def leaking(held: Sequence[str], hits: Sequence[Array]) -> tuple[Array, Array]:
    """Each record that gives a held text away, in order, and that text. A record may have several.

    A common phrase on one side gives nothing away.
    """
    rows, found = np.split(np.concatenate(hits), [1], axis=1)
    copies = np.bincount(found[found >= 0], minlength=len(held))
    frequent: list[int] = np.flatnonzero(copies >= ROWS_OF_A_PHRASE).tolist()
    phrases = [at for at in frequent if is_short(held[at])]
    is_evidence = ~np.isin(found, [-1, *phrases]) | (found >= 0).all(1, keepdims=True)
    return rows[is_evidence.nonzero()[0], 0], found[is_evidence]
