"""TSV, where a quote is text, and CSV, where it quotes a cell."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LINE_CHARACTERS
from heedful.preprocessing.readers.columns import listing
from heedful.preprocessing.readers.formats import HEAD_ROWS
from heedful.preprocessing.readers.header import Row, Rows, find_header, head_of
from heedful.preprocessing.readers.lines import WHOLE, Stretch, read_lines, read_raw_lines, row_end

_SEPARATORS = ",;\t"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?')  # Excel's way to name one


def read_delimited(
    path: Path,
    format: str | None,
    encoding: str | None,
    names: Sequence[str] = (),
    *,
    exact: bool = False,
) -> tuple[str, Rows]:
    """The format and every row. The column `names` that were asked for help to tell separators.

    `exact` keeps the first spaces and the carriage returns of a CSV cell, which offsets count.
    """
    head = first_lines(path, encoding)
    if format is None:
        format = guess_format(path, head, names)
    if format in ("text", "tsv"):
        return format, line_rows(path, format, encoding)
    if format == "quoted_tsv":
        return format, _read_csv(path, encoding, "\t", exact)
    forced = {"comma": ",", "semicolon": ";"}.get(format)
    separator = forced or _choose_separator(path, head, names) or ","
    return "csv", _read_csv(path, encoding, separator, exact)


def first_lines(path: Path, encoding: str | None) -> list[str]:
    lines = read_lines(path, encoding, end=row_end(path, encoding))
    return list(islice(filter(str.strip, lines), HEAD_ROWS))


def separated_by_header(lines: list[str], names: Sequence[str]) -> tuple[str, Row] | None:
    """The separator with which the first lines have the widest header of these names, and that."""
    headers = {each: find_header(parsed(lines, each), names) for each in _SEPARATORS}
    found = [(separator, header) for separator, header in headers.items() if header]
    return max(found, key=lambda each: len(each[1][1]), default=None)


def parsed(lines: list[str], separator: str) -> list[Row]:
    """The rows of the first lines, as far as they can be read."""
    rows: list[Row] = []
    reader = _csv_reader(iter(lines), separator, strict=False)
    with suppress(csv.Error):
        rows += ((reader.line_num, cells) for cells in reader)
    return head_of(rows)


def line_rows(path: Path, format: str, encoding: str | None, stretch: Stretch = WHOLE) -> Rows:
    """Of TSV, or of text, which has one cell on each line."""
    end = row_end(path, encoding) if format == "tsv" else "\n"
    lines = enumerate(read_lines(path, encoding, stretch, end), stretch.first)
    splits = -1 if format == "tsv" else 0
    return ((number, line.split("\t", splits) if line else []) for number, line in lines)


def guess_format(path: Path, head: list[str], names: Sequence[str]) -> str:
    tabs = head_of((n, line.split("\t")) for n, line in enumerate(head) if "\t" in line)
    if 2 * len(tabs) >= len(head) or find_header(tabs, names):
        return "tsv"
    found = separated_by_header(head, names)
    if found and len(found[1][1]) == 1 and any(len(row) > 1 for _, row in parsed(head, ",")):
        return "tsv"  # one column, whose commas are text
    # Prose has commas too, but with a space after each.
    tight = 2 * sum(bool(re.search(r"[,;]\S", line)) for line in head) > len(head)
    return "csv" if names or (tight and _choose_separator(path, head, names)) else "text"


def _choose_separator(path: Path, head: list[str], names: Sequence[str]) -> str | None:
    if head and (declared := _SEPARATOR_LINE.fullmatch(head[0].strip(" "))):
        return declared[1]
    if found := separated_by_header(head, names):
        return found[0]
    tables = {each: [cells for _, cells in parsed(head, each)] for each in _SEPARATORS}
    scores = {separator: _share_of_even_rows(rows) for separator, rows in tables.items()}
    best = max("\t,;", key=scores.__getitem__)  # text seldom holds a tab, so tabs win a tie
    if scores[best] < 0.5:
        return None
    if best == "," and scores[","] == scores[";"]:
        raise InputError(
            f"{path} can be read with commas ({listing(tables[','][0])}) or with semicolons "
            f"({listing(tables[';'][0])}). Add format=comma or format=semicolon."
        )
    return best


def _share_of_even_rows(rows: list[list[str]]) -> float:
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values(), default=0) / max(len(rows), 1)


def _csv_reader(lines: Iterator[str], separator: str, *, strict: bool, exact: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    return csv.reader(lines, delimiter=separator, skipinitialspace=not exact, strict=strict)


def _read_csv(path: Path, encoding: str | None, separator: str, exact: bool) -> Rows:
    start, end, characters, quotes = 1, 0, 0, 0  # of the row being read

    def lines() -> Iterator[str]:
        nonlocal end, characters, quotes
        read = read_raw_lines if exact else read_lines
        for end, line in enumerate(read(path, encoding, end=row_end(path, encoding)), 1):
            characters += len(line) + 1
            if characters > MAX_LINE_CHARACTERS + 1:
                raise InputError(
                    f"{path}, line {start:,}: the row that starts here is longer than the limit of "
                    f"{MAX_LINE_CHARACTERS:,} characters. Divide its text among several rows, or "
                    "close its quote if that was left open."
                )
            if end == 1 and _SEPARATOR_LINE.fullmatch(line.strip(" \r\n")):
                line = ""
            quotes += line.count('"')
            if line.endswith(" ") and quotes % 2 == 0 and line.rstrip(" ").endswith('"'):
                line = line.rstrip(" ")  # after a closing quote
            yield line if exact else line + "\n"

    try:
        for cells in _csv_reader(lines(), separator, strict=True, exact=exact):
            yield start, cells
            start, characters, quotes = end + 1, 0, 0
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start:,}: a quote in the row that starts here does not close where "
            f"its cell ends ({error}). Put the whole cell in quotes, and double the quotes in it."
        ) from None
