"""Which of a table's first rows is its header. Every command and every task asks here."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from statistics import median_high

from heedful.preprocessing.readers.columns import first_present
from heedful.preprocessing.readers.formats import HEAD_ROWS

Row = tuple[int, list[str]]  # the line that it starts on, and its cells
Rows = Iterator[Row]
Wanted = Sequence[str | Sequence[str]]  # for each column its name, or the names that it may have


def is_filled(cells: Iterable[str]) -> bool:
    return any(map(str.strip, cells))


def filled(rows: Iterable[Row]) -> Rows:
    return (row for row in rows if is_filled(row[1]))


def head_of(rows: Iterable[Row]) -> list[Row]:
    """The rows by which a table is judged."""
    return list(islice(filled(rows), HEAD_ROWS))


def used_width(cells: Sequence[str]) -> int:
    return max(position + 1 for position, cell in enumerate(cells) if cell.strip())


def names_found(cells: Sequence[str], wanted: Wanted) -> int:
    choices = ([names] if isinstance(names, str) else names for names in wanted)
    return sum(first_present(names, cells) is not None for names in choices)


def find_header(head: Sequence[Row], wanted: Wanted) -> Row | None:
    """The first row that names all wanted columns. A title may too, so one cell counts least."""
    found = [row for row in head if wanted and names_found(row[1], wanted) == len(wanted)]
    return min(found, key=lambda row: used_width(row[1]) == 1, default=None)


def first_below_title(head: Sequence[Row]) -> Row:
    """The header if there is one, where no names are known. A title is far narrower."""
    widths = [used_width(cells) for _, cells in head]
    usual = median_high(widths or [0])
    return next((row for row, n in zip(head, widths, strict=True) if 2 * n > usual), (1, []))
