"""A table of rows and cells, as TSV, CSV and spreadsheets have: its header and its width."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import tee

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import FileLayout
from heedful.preprocessing.readers.columns import (
    are_keys,
    asked,
    field_count,
    is_position,
    listing,
    locate,
    spelled,
)
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.header import (
    Row,
    Rows,
    Wanted,
    filled,
    find_header,
    first_below_title,
    head_of,
    is_filled,
    names_found,
    used_width,
)
from heedful.preprocessing.readers.own_tables import is_own_table, text_of_cell

log = logging.getLogger(__name__)


class Grid:
    """Read once, with `select`. Rows of empty cells are not rows, unless `every_row` is set."""

    def __init__(
        self, file: str, format: str, rows: Rows, named: Sequence[str], *, every_row: bool
    ) -> None:
        self.file = file
        self.layout = FileLayout(file=file, format=format)  # `select` adds the columns
        self.kept: list[str] = []  # and the names of those to keep
        self._every_row = every_row
        self._even = format != "xlsx"  # a spreadsheet's rows end wherever their last value is
        self._rows, ahead = tee(to_the_last(rows) if every_row else filled(rows))
        self._head = head_of(ahead)
        self._width = max((used_width(cells) for _, cells in self._head), default=0)
        self._first = find_header(self._head, named) or first_below_title(self._head)
        self._is_own = format != "xlsx" and is_own_table(
            self._first[1], (cells for _, cells in self._head)
        )
        if not self._even:
            for _, cells in self._head:
                cells += [""] * (self._width - len(cells))

    @property
    def names(self) -> list[str]:
        """The first row below any title: the header, if the table has one."""
        return self._first[1][: self._width]

    def has_columns(self, wanted: Wanted) -> bool:
        """Whether a row names them. That row is then the header."""
        header = find_header(self._head, wanted)
        self._first = header or self._first
        return header is not None

    def sample(self, position: int) -> list[str]:
        """The first cells of a column, below `names`."""
        rows = (cells for line, cells in self._head if line > self._first[0])
        return ["".join(cells[position : position + 1]) for cells in rows]

    def narrow(self, rows: Rows) -> None:
        """Have `select` give only these of its rows. The header is still that of the whole."""
        self._rows = filled(rows)

    def select(
        self, columns: Mapping[str, str], header: bool | None, keep: Sequence[str] = ()
    ) -> Rows:
        """The cells in `columns`, a name or a position for each setting, and then in `keep`."""
        if not self._head:
            return iter(())
        wanted = asked(columns, keep)
        named = [column for _, column in wanted if not is_position(column)]
        if named and header is False:
            raise InputError(
                f"With header=false, {self.file} has no column named {named[0]!r}. Give columns "
                "by position, counted from 0."
            )
        first_line, names = self._header(named) if named else self._first
        where = place(self.file, first_line)
        positions = [locate(*column, names, where) for column in wanted]
        has_header = bool(named or header)
        if header is None and not named:
            self._warn_of_header(names, positions)
        chosen = spelled(positions, names, has_header)
        self.kept = chosen[len(columns) :]
        self.layout = replace(
            self.layout, columns=dict(zip(columns, chosen, strict=False)), found=listing(names)
        )
        return self._cells(positions, first_line, names, has_header)

    def _cells(
        self, positions: list[int], first_line: int, names: list[str], has_header: bool
    ) -> Rows:
        models = [names] if has_header else [r for _, r in self._head if len(r) == len(names)]
        used = max(*(used_width(cells) for cells in models), max(positions) + 1)
        for line, cells in self._rows:
            if has_header and line <= first_line:
                continue
            if has_header and cells == names and not self._every_row:  # joined files repeat it
                continue
            if not self._even or (len(cells) < used and not is_filled(cells)):
                cells += [""] * (used - len(cells))
            elif len(cells) != len(names) and (len(cells) < used or is_filled(cells[used:])):
                is_quoted = self.layout.format == "tsv" and '"' in "".join(cells)
                advice = " For cells in quotes, add format=csv." if is_quoted else ""
                raise InputError(
                    f"{place(self.file, line)} has {field_count(cells)}, and line {first_line:,} "
                    f"has {len(names)}. Found {listing(cells)}. Look for a separator that is "
                    f"missing, or that stands inside the text.{advice}"
                )
            chosen = [cells[position] for position in positions]
            if self._is_own:
                texts = [text_of_cell(cell, tabs=self.layout.format == "tsv") for cell in chosen]
                if texts != chosen:
                    self.layout.revise("guards are undone")
                chosen = texts
            yield line, chosen

    def _header(self, named: Sequence[str]) -> Row:
        """The row with all the names, or else the best one to show in a message."""
        rows = [self._first, *self._head]
        return find_header(self._head, named) or max(rows, key=lambda r: names_found(r[1], named))

    def _warn_of_header(self, names: list[str], positions: list[int]) -> None:
        if any(are_keys(self.sample(at)) and not are_keys([names[at]]) for at in positions):
            log.warning(
                "%s looks like a header, and is read as data. Add header=true if it is one.",
                place(self.file, self._first[0]),
            )


def to_the_last(rows: Rows) -> Rows:
    """Without the lines at the end that have no cell at all, which no program counts."""
    waiting = 0
    for line, cells in rows:
        if cells:
            yield from ((line - back, []) for back in range(waiting, 0, -1))
            yield line, cells
        waiting = 0 if cells else waiting + 1
