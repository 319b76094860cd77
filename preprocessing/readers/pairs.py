"""Sentence pairs, from aligned files or from two columns of a table."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account, FileLayout
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.languages import language_of
from heedful.preprocessing.readers.lines import WHOLE, Stretch
from heedful.preprocessing.readers.pair_columns import pair_columns
from heedful.preprocessing.readers.pair_files import file_languages, pair_files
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
    reader = PairReader(
        source_column=source_column,
        target_column=target_column,
        format=format,
        header=header,
        encoding=encoding,
    )
    for files in files_of_pairs(source, target, input):
        layout, pairs = reader.open(files, [WHOLE] * len(files), account.kinds)
        add_pair_layout(account, layout)
        yield from pairs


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
    """A `stretches.Reader`, of a table or of two aligned files."""

    source_column: str | None
    target_column: str | None
    format: str | None
    header: bool | None
    encoding: str | None

    def open(
        self, files: Sequence[Path], stretches: Sequence[Stretch], earlier: Sequence[FileLayout]
    ) -> tuple[FileLayout, Iterator[Pair]]:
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
        rows = text_rows(table, *pair_columns(table, *columns, self.header, earlier))
        names = list(table.layout.columns.values())
        languages = [language_of(name) or name for name in names]
        known = any(map(language_of, names))
        pairs = (
            Pair(left.replace("\n", " "), right.replace("\n", " "), file, line)
            for (left, right), file, line in rows
        )
        return replace(table.layout, languages=languages if known else None), pairs


def add_pair_layout(account: Account, layout: FileLayout) -> None:
    """With a warning, if its languages are not those of the first file."""
    first = next((each for each in account.kinds if each.languages), layout)
    is_new = all(each.languages != layout.languages for each in account.kinds)
    if first.languages and layout.languages and is_new and first is not layout:
        log.warning(
            f"{layout.file} is read as {' to '.join(layout.languages)}, and {first.file} as "
            f"{' to '.join(first.languages)}."
        )
    account.add_layout(layout)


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
