"""Finding the columns that a user means, by name or by position."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.languages import language_of
from heedful.preprocessing.utils.text import some_of

_KEY = re.compile(r"(?=.*[0-9])[!-~]{1,99}|https?://\S+")


def is_position(column: str) -> bool:
    return column.isascii() and column.isdigit() and len(column) < 10


def matches(column: str, names: Sequence[str]) -> list[int]:
    """The positions of the names that fit best: as written, or else as loosely as people type."""
    loose = _loose(column)
    tests: list[Callable[[str], bool]] = [
        lambda name: name == column,
        lambda name: _loose(name) == loose,
        lambda name: _loose(name).endswith(f".{loose}"),  # en for translation.en
        lambda name: len(loose) <= 3 and loose in _codes(name),  # en for en-US or eng_Latn
    ]
    for test in tests:
        if found := [position for position, name in enumerate(names) if test(name)]:
            return found
    return []


def has_all(columns: Iterable[str], names: Sequence[str]) -> bool:
    return all(matches(column, names) for column in columns)


def first_present(columns: Iterable[str], names: Sequence[str]) -> str | None:
    return next((column for column in columns if matches(column, names)), None)


def locate(setting: str, column: str, names: Sequence[str], where: str) -> int:
    """The position that `setting=column` stands for, in a table with these column names."""
    found = [int(column)] if is_position(column) else matches(column, names)
    if len(found) == 1 and found[0] < len(names):
        return found[0]
    problem = "fits several columns" if len(found) > 1 else "is not among the columns"
    advice = "Give a column's name, or its position counted from 0."
    if len(names) == 1 or any(name.startswith('"') for name in names):
        advice += " For cells in quotes, or between commas or semicolons, add format=csv."
    raise InputError(f"{where}: {setting}={column} {problem}. Found {listing(names)}. {advice}")


def asked(columns: Mapping[str, str], keep: Sequence[str]) -> list[tuple[str, str]]:
    """Each column that a table is to give, with the setting that names it."""
    return [*columns.items(), *(("keep", column) for column in keep)]


def spelled(positions: Iterable[int], names: list[str], has_header: bool) -> list[str]:
    """The columns as a user would give them: by name, where one has a name of its own."""
    return [
        (has_header and names.count(names[at]) == 1 and names[at].strip()) or str(at)
        for at in positions
    ]


def are_keys(cells: Sequence[str]) -> bool:
    """Whether the cells are numbers, keys such as s-17 or addresses, rather than text."""
    return bool(cells) and all(_KEY.fullmatch(cell.strip()) for cell in cells)


def listing(cells: Sequence[str]) -> str:
    """A row for a message, with positions."""
    return some_of([f"{at}: {cell[:40]!r}" for at, cell in enumerate(cells)], 20) or "none"


def field_count(cells: Sequence[str]) -> str:
    return "1 field" if len(cells) == 1 else f"{len(cells)} fields"


def _loose(name: str) -> str:
    name = unicodedata.normalize("NFKC", name[:1_000])  # a cell that is no name may hold a book
    return " ".join(re.split(r"[\s_-]+", name.strip().casefold()))


def _codes(name: str) -> tuple[str | None, ...]:
    code = re.fullmatch(r"([a-z]{2,3})( [a-z]{4})?( [a-z]{2}| \d{3})?( \d\w{3})?", _loose(name))
    return (code[1], language_of(code[1])) if code else ()
