"""Sentence pairs, from aligned files or from two columns of a table."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account, Layout
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.languages import language_of
from heedful.preprocessing.readers.pair_columns import pair_columns
from heedful.preprocessing.readers.pair_files import file_languages, pair_files
from heedful.preprocessing.readers.segments import read_segments
from heedful.preprocessing.readers.tables import open_table, text_rows

log = logging.getLogger(__name__)


class Pair(NamedTuple):
    source: str
    target: str
    file: str
    line: int


def read_pairs(
    *,
    source: str | None = None,
    target: str | None = None,
    input: str | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
    format: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    account: Account | None = None,
) -> Iterator[Pair]:
    """Every pair in order, also with blank sides, in the direction of the account's first file."""
    account = account or Account()
    if input is not None and source is None and target is None:
        for path in find_files(input):
            found = detect_format(path, format, encoding)
            table = open_table(path, found, encoding, [source_column, target_column])
            chosen = pair_columns(table, source_column, target_column, header, account.kinds)
            rows = text_rows(table, *chosen)
            names = list(table.layout.columns.values())
            languages = [language_of(name) or name for name in names]
            known = any(map(language_of, names))
            _add(account, replace(table.layout, languages=languages if known else None))
            for (left, right), file, line in rows:
                yield Pair(left.replace("\n", " "), right.replace("\n", " "), file, line)
    elif input is None and source is not None and target is not None:
        for files in pair_files(source, target):
            yield from _read_aligned(*files, format, encoding, account)
    else:
        raise InputError("Give either source=FILE and target=FILE, or one table as input=FILE.")


def _add(account: Account, layout: Layout) -> None:
    first = next((each for each in account.kinds if each.languages), layout)
    is_new = all(each.languages != layout.languages for each in account.kinds)
    if first.languages and layout.languages and is_new and first is not layout:
        log.warning(
            "%s is read as %s to %s, and %s as %s to %s.",
            *(layout.file, *layout.languages, first.file, *first.languages),
        )
    account.add_layout(layout)


def _read_aligned(
    source: Path, target: Path, format: str | None, encoding: str | None, account: Account
) -> Iterator[Pair]:
    name, languages = str(source), file_languages(source, target)
    (found, sources), (other, targets) = (
        read_segments(path, format, encoding) for path in (source, target)
    )
    _add(account, Layout(file=name, format=found, partner=str(target), languages=languages))
    rows = zip_longest(sources, targets)
    for number, (left, right) in enumerate(rows, 1):
        if left is None or right is None:
            rest = [(left or right)[1].strip() != ""]
            rest += ((a or b)[1].strip() != "" for a, b in rows)
            if not any(rest):
                return  # blank lines at the end of one file put nothing out of line
            shorter, longer = number - 1, number - 1 + len(rest)
            counts = (shorter, longer) if left is None else (longer, shorter)
            unit = "line" if found == other == "text" else "segment"
            raise InputError(
                f"Parallel files differ in length: {source} has {counts[0]:,} {unit}s and {target} "
                f"has {counts[1]:,}, so {unit} {number:,} is the first with no partner.\n"
                f"{unit.capitalize()} N of one must translate {unit} N of the other. Realign the "
                "files."
            )
        yield Pair(left[1], right[1], name, left[0])
