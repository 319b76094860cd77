"""Splits with the same columns, read as one."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.utils.arrays import Array, offsets_of, ranges


class JoinedSplit(Split):
    """What batches need of a split. Nothing is copied, however large the parts are.

    Records are numbered through the parts in turn. After the last the numbers go round again, so
    one record can have several.
    """

    def __init__(self, parts: Sequence[Split], left_out: Sequence[Sequence[int]] = ()) -> None:
        """`left_out` has for each part, in order, the records that get no number."""
        self.parts, self.path = parts, parts[0].path
        self.left_out = [np.array(each, np.int64) for each in left_out or [()] * len(parts)]
        self._kept_before = [each - np.arange(len(each)) for each in self.left_out]
        self.firsts = offsets_of(np.subtract([*map(len, parts)], [*map(len, self.left_out)]))
        self.lengths = cast(Array, _Lengths(self))

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.parts, self.left_out)

    def lengths_of(self, number: int) -> Array:
        """Of a part's records."""
        lengths, left_out = self.parts[number].lengths, self.left_out[number]
        return np.delete(lengths, left_out) if len(left_out) else lengths

    def ragged(self, column: str, indices: Array) -> tuple[Array, Array]:
        asked, back = self.by_part(indices)
        found = (part.ragged(column, rows) for part, rows in asked)
        values, lengths = map(np.concatenate, zip(*found, strict=True))
        return values[ranges(offsets_of(lengths)[back], lengths[back])], lengths[back]

    def row_lengths(self, column: str, indices: Array) -> Array:
        asked, back = self.by_part(indices)
        found: Array = np.concatenate([part.row_lengths(column, rows) for part, rows in asked])
        return found[back]

    def values(self, column: str, indices: Array) -> list[Any]:
        asked, back = self.by_part(indices)
        found = [value for part, rows in asked for value in part.values(column, rows)]
        return [found[place] for place in back]

    def read_only_on_demand(self) -> None:
        for part in self.parts:
            part.read_only_on_demand()

    def read_ahead(self, records: range) -> None:
        for part, ends in self.by_part(np.array([records[0], records[-1]]))[0]:
            if len(ends):
                part.read_ahead(range(ends[0], ends[-1] + 1))

    def by_part(self, indices: Array) -> tuple[list[tuple[Split, Array]], Array]:
        """Each part with its own numbers of these records, and the order that puts them back."""
        indices = np.asarray(indices, np.int64) % len(self)
        owners = np.searchsorted(self.firsts, indices, side="right") - 1
        rows = indices - self.firsts[owners]
        asked = []
        for number, part in enumerate(self.parts):
            its = rows[owners == number]
            asked.append((part, its + np.searchsorted(self._kept_before[number], its, "right")))
        return asked, owners.argsort(kind="stable").argsort()


class _Lengths:
    def __init__(self, split: JoinedSplit) -> None:
        self.split = split

    def __getitem__(self, indices: Array) -> Array:
        asked, back = self.split.by_part(indices)
        found: Array = np.concatenate([part.lengths[rows] for part, rows in asked])
        return found[back]
