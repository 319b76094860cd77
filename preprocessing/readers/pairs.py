"""Sentence pairs, from aligned files or from two columns of a table."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.lines import read_lines
from heedful.preprocessing.readers.pair_columns import pair_columns
from heedful.preprocessing.readers.tables import open_table, text_rows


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
) -> Iterator[Pair]:
    """Every pair in order, also with blank sides. A table's empty rows are not pairs."""
    if input is not None and source is None and target is None:
        for path in find_files(input):
            found = detect_format(path, format, encoding)
            table = open_table(path, found, encoding, [source_column, target_column])
            layout = pair_columns(table, source_column, target_column, header)
            for (left, right), file, line in text_rows(table, *layout):
                yield Pair(left.replace("\n", " "), right.replace("\n", " "), file, line)
    elif input is None and source is not None and target is not None:
        sources, targets = find_files(source), find_files(target)
        if len(sources) != len(targets):
            raise InputError(
                f"{source} names {len(sources)} files and {target} names {len(targets)}. "
                "Each source file needs one target file."
            )
        for source_file, target_file in zip(sources, targets, strict=True):
            yield from _read_aligned(source_file, target_file, encoding)
    else:
        raise InputError("Give either source=FILE and target=FILE, or one table as input=FILE.")


def _read_aligned(source: Path, target: Path, encoding: str | None) -> Iterator[Pair]:
    name = str(source)
    rows = zip_longest(read_lines(source, encoding), read_lines(target, encoding))
    for number, (left, right) in enumerate(rows, 1):
        if left is None or right is None:
            rest = [(left or right or "").strip() != ""]
            rest += ((one or other or "").strip() != "" for one, other in rows)
            if not any(rest):
                return  # blank lines at the end of one file put nothing out of line
            shorter, longer = number - 1, number - 1 + len(rest)
            counts = (shorter, longer) if left is None else (longer, shorter)
            raise InputError(
                f"Parallel files differ in length: {source} has {counts[0]:,} lines and {target} "
                f"has {counts[1]:,}, so line {number:,} is the first with no partner.\n"
                "Line N of one must translate line N of the other. Realign the files."
            )
        yield Pair(left, right, name, number)
