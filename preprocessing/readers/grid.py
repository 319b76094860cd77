"""A table of rows and cells, as TSV, CSV and spreadsheets have: its header and its width."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from statistics import median_high

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.columns import (
    field_count,
    has_all,
    is_position,
    listing,
    locate,
    matches,
)
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.formats import HEAD_ROWS

log = logging.getLogger(__name__)

Rows = Iterator[tuple[int, list[str]]]  # the line that a row starts on, and its cells


def is_filled(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells))


class Grid:
    """Read once, with `select`. Rows of empty cells are not rows."""

    def __init__(self, file: str, rows: Rows, *, even: bool = True) -> None:
        """`even` is false for a spreadsheet, whose rows end wherever their last value is."""
        self.file = file
        self._even = even
        self._rest = (row for row in rows if is_filled(row[1]))
        self._head = list(islice(self._rest, HEAD_ROWS))
        widths = [_used_width(cells) for _, cells in self._head]
        self._width = max(widths, default=0)
        usual = median_high(widths or [0])
        untitled = (row for row, width in zip(self._head, widths, strict=True) if 2 * width > usual)
        self._first: tuple[int, list[str]] = next(untitled, (1, []))
        if not even:
            for _, cells in self._head:
                cells += [""] * (self._width - len(cells))

    @property
    def names(self) -> list[str]:
        """The first row below any title: the header, if the table has one."""
        return self._first[1][: self._width]

    def holds_keys(self, position: int) -> bool:
        """Whether the column's first cells are numbers, or keys such as s-17, rather than text."""
        rows = [cells for line, cells in self._head if line > self._first[0]]
        return bool(rows) and all(_is_key("".join(row[position : position + 1])) for row in rows)

    def select(self, columns: Mapping[str, str], header: bool | None) -> Rows:
        """The cells in `columns`, which maps each setting to the name or position given for it."""
        if not self._head:
            return
        named = [column for column in columns.values() if not is_position(column)]
        if named and header is False:
            raise InputError(
                f"With header=false, {self.file} has no column named {named[0]!r}. Give columns "
                "by position, counted from 0."
            )
        first_line, names = self._header(named) if named else self._first
        where = place(self.file, first_line)
        positions = [locate(*column, names, where) for column in columns.items()]
        has_header = bool(named or header)
        if header is None and not named:
            self._warn_of_header(names, positions)
        models = [names] if has_header else [r for _, r in self._head if len(r) == len(names)]
        used = max(*(_used_width(cells) for cells in models), max(positions) + 1)
        for line, cells in chain(self._head, self._rest):
            if has_header and (line <= first_line or cells == names):  # joined files repeat it
                continue
            if not self._even:
                cells += [""] * (used - len(cells))
            elif len(cells) != len(names) and (len(cells) < used or is_filled(cells[used:])):
                raise InputError(
                    f"{place(self.file, line)} has {field_count(cells)}, and line {first_line:,} "
                    f"has {len(names)}. Found {listing(cells)}. Look for a separator that is "
                    "missing, or that stands inside the text."
                )
            yield line, [cells[position] for position in positions]

    def _header(self, named: list[str]) -> tuple[int, list[str]]:
        """The row with all the names, or else the best one to show in a message."""
        if found := [row for row in self._head if has_all(named, row[1])]:
            return next((row for row in found if _used_width(row[1]) > 1), found[0])
        return max(
            [self._first, *self._head],
            key=lambda row: sum(bool(matches(name, row[1])) for name in named),
        )

    def _warn_of_header(self, names: list[str], positions: list[int]) -> None:
        if any(self.holds_keys(at) and not _is_key(names[at]) for at in positions):
            log.warning(
                "%s looks like a header, and is read as data. Add header=true if it is one.",
                place(self.file, self._first[0]),
            )


def _used_width(cells: Sequence[str]) -> int:
    return max(position + 1 for position, cell in enumerate(cells) if cell.strip())


def _is_key(cell: str) -> bool:
    return len(cell) < 100 and bool(re.fullmatch(r"\S*[0-9]\S*", cell.strip())) and cell.isascii()
