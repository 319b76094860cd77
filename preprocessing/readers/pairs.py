"""Sentence pairs, from aligned files or from two columns of a table."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account, FileLayout
from heedful.preprocessing.readers.annotations import has_header, marks_of, not_gold
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.formats import MEMORY_FORMATS, detect_format
from heedful.preprocessing.readers.grid import Grid
from heedful.preprocessing.readers.languages import is_long_code, language_of, script_of
from heedful.preprocessing.readers.lines import WHOLE, Stretch
from heedful.preprocessing.readers.pair_columns import pair_columns
from heedful.preprocessing.readers.pair_files import file_languages, pair_files
from heedful.preprocessing.readers.records import LEFT_OUT
from heedful.preprocessing.readers.segments import Segments, read_segments
from heedful.preprocessing.readers.tables import (
    has_a_row_on_each_line,
    narrow,
    open_table,
    text_rows,
)

log = logging.getLogger(__name__)


class Pair(NamedTuple):
    source: str
    target: str
    file: str
    line: int
    left_out: str = ""  # why it is no finished translation, if its file says so


def read_pairs(
    *,
    source: str | None = None,
    target: str | None = None,
    input: str | None = None,
    account: Account | None = None,
    **reading: Any,
) -> Iterator[Pair]:
    """Every pair in order, also with blank sides, in the direction of the account's first file."""
    account = account or Account()
    reader = PairReader(**reading)
    for files in files_of_pairs(source, target, input):
        layout, pairs = reader.open(files, [WHOLE] * len(files), account.kinds)
        add_pair_layout(account, layout)
        for pair in pairs:
            if pair.left_out:
                account.drop(pair.left_out, pair.file, pair.line)
            else:
                yield pair


def files_of_pairs(
    source: str | None, target: str | None, input: str | None
) -> Sequence[tuple[Path, ...]]:
    """Each table alone, or each source with its target."""
    if input is not None and source is None and target is None:
        return [(path,) for path in find_files(input)]
    if input is None and source is not None and target is not None:
        return pair_files(source, target)
    raise InputError("Give either source=FILE and target=FILE, or one table as input=FILE.")


@dataclass(frozen=True, kw_only=True)
class PairReader:
    """Of a table, or of two files that are aligned line by line."""

    source_column: str | None = None
    target_column: str | None = None
    format: str | None = None
    header: bool | None = None
    encoding: str | None = None

    def open(
        self, files: Sequence[Path], stretches: Sequence[Stretch], earlier: Sequence[FileLayout]
    ) -> tuple[FileLayout, Iterator[Pair]]:
        """How the files are read, given the `earlier` ones, and the records of the stretches."""
        if len(files) == 1:
            return self._open_table(files[0], stretches[0], earlier)
        source, target = files
        (found, sources), (other, targets) = (
            read_segments(path, self.format, self.encoding, stretch)
            for path, stretch in zip(files, stretches, strict=True)
        )
        languages = file_languages(source, target)
        layout = FileLayout(
            file=str(source), format=found, partner=str(target), languages=languages
        )
        unit = "line" if found == other == "text" else "segment"
        return layout, _aligned(layout, sources, targets, unit, stretches[0].first)

    def has_lines(self, files: Sequence[Path]) -> bool:
        if len(files) == 2:
            return all(read_segments(f, self.format, self.encoding)[0] == "text" for f in files)
        found = detect_format(files[0], self.format, self.encoding)
        columns = [self.source_column, self.target_column]
        return has_a_row_on_each_line(files[0], found, self.encoding, columns)

    def first_opening(self, path: Path, stretch: Stretch) -> int | None:
        return stretch.first

    def _open_table(
        self, path: Path, stretch: Stretch, earlier: Sequence[FileLayout]
    ) -> tuple[FileLayout, Iterator[Pair]]:
        columns = self.source_column, self.target_column
        found = detect_format(path, self.format, self.encoding)
        table = open_table(path, found, self.encoding, columns)
        narrow(table, self.encoding, stretch)
        columns_to_read, header = pair_columns(table, *columns, self.header, earlier)
        keep = {LEFT_OUT: LEFT_OUT} if found in MEMORY_FORMATS else {}
        if not keep and has_header(table, columns_to_read.values(), header):
            marks = marks_of(table, [*columns_to_read.values()])
            keep = {mark: at for mark, at in marks.items() if mark in ("verdict", "fuzzy")}
        rows = text_rows(table, columns_to_read, header, [*keep.values()])
        names = list(table.layout.columns.values())
        languages = [language_of(name) or name for name in names]
        known = any(map(language_of, names))
        layout = replace(table.layout, languages=languages if known else None)
        is_guessed = isinstance(table, Grid) and not any((*columns, self.header))
        if known and is_guessed and any(map(is_long_code, names)):
            layout.revise("codes of three letters head columns")

        def pairs() -> Iterator[Pair]:
            for (left, right, *cells), file, line in rows:
                marks = dict(zip(keep, cells, strict=True))
                reason = marks.get(LEFT_OUT) or not_gold(marks) if marks else ""
                if reason and right not in ("", left):  # those were always dropped
                    layout.revise("drafts go")
                yield Pair(left.replace("\n", " "), right.replace("\n", " "), file, line, reason)

        return layout, pairs()


def add_pair_layout(account: Account, layout: FileLayout) -> None:
    """With a warning, if its languages are not those of the first file."""
    first = next((each for each in account.kinds if each.languages), layout)
    is_new = all(_direction(each) != _direction(layout) for each in account.kinds)
    if first.languages and layout.languages and is_new and first is not layout:
        log.warning(
            f"{layout.file} is read as {_direction(layout)}, and {first.file} as "
            f"{_direction(first)}."
        )
    account.add_layout(layout)


def _direction(layout: FileLayout) -> str:
    """With each script that is not its language's usual one."""
    names = list(layout.languages or ())
    for side, column in enumerate(list(layout.columns.values())[: len(names)]):
        if (script := script_of(column)) and script != script_of(names[side]):
            names[side] += f"-{script}"
    return " to ".join(names)


def _aligned(
    layout: FileLayout, sources: Segments, targets: Segments, unit: str, first: int
) -> Iterator[Pair]:
    source, target = layout.file, layout.partner
    rows = zip_longest(sources, targets)
    for number, (left, right) in enumerate(rows, first):
        if left is None or right is None:
            rest = [(left or right)[1].strip() != ""]
            rest += ((a or b)[1].strip() != "" for a, b in rows)
            if not any(rest):
                return  # blank lines at the end of one file put nothing out of line
            shorter, longer = number - 1, number - 1 + len(rest)
            counts = (shorter, longer) if left is None else (longer, shorter)
            raise InputError(
                f"Parallel files differ in length: {source} has {counts[0]:,} {unit}s and {target} "
                f"has {counts[1]:,}, so {unit} {number:,} is the first with no partner.\n"
                f"{unit.capitalize()} N of one must translate {unit} N of the other. Realign the "
                "files."
            )
        yield Pair(left[1], right[1], source, left[0])
