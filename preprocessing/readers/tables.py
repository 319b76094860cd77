"""Any table, whatever its format, as the columns that a task asks for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account, FileLayout
from heedful.preprocessing.readers.arrow import read_arrow
from heedful.preprocessing.readers.cells import cell_text
from heedful.preprocessing.readers.columns import asked, is_position
from heedful.preprocessing.readers.delimited import line_rows, read_delimited
from heedful.preprocessing.readers.excel import read_sheet
from heedful.preprocessing.readers.fasttext import read_fasttext
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.grid import Grid
from heedful.preprocessing.readers.json_files import read_json, read_json_lines
from heedful.preprocessing.readers.lines import WHOLE, Stretch, without_false_breaks
from heedful.preprocessing.readers.po import read_po
from heedful.preprocessing.readers.records import Records
from heedful.preprocessing.readers.tmx import TmxParser
from heedful.preprocessing.readers.xliff import XliffParser

Table = Grid | Records


class Row(NamedTuple):
    cells: tuple[str, ...]  # in the order asked for, without outer spaces; "" for no value
    file: str
    line: int  # for a message, use files.place(file, line)


def read_table(
    pattern: str,
    columns: Mapping[str, str],
    *,
    format: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    account: Account | None = None,
) -> Iterator[Row]:
    """Every row of every file. `columns` maps settings to their values: {"text": "sentence"}."""
    for path in find_files(pattern):
        table = open_table(path, detect_format(path, format, encoding), encoding, columns.values())
        rows = text_rows(table, columns, header)
        (account or Account()).add_layout(table.layout)
        yield from rows


def open_table(
    path: Path,
    format: str | None,
    encoding: str | None,
    columns: Iterable[str | None] = (),
    *,
    every_row: bool = False,
    exact: bool = False,
) -> Table:
    """`format` is what `detect_format` found. The `columns` help to tell separators and sheets."""
    file = str(path)
    names = [column for column in columns if column is not None and not is_position(column)]
    layout = FileLayout(file=file, format=format or "text")
    match format:
        case None | "text" | "tsv" | "quoted_tsv" | "csv" | "comma" | "semicolon":
            found, rows = read_delimited(path, format, encoding, names, exact=exact)
            return Grid(file, found, rows, names, every_row=every_row)
        case "xlsx":
            return Grid(file, format, read_sheet(path, names), names, every_row=every_row)
        case "jsonl":
            return Records(layout, read_json_lines(path, encoding))
        case "po":
            return Records(layout, read_po(path, encoding))
        case "fasttext":
            return Records(layout, read_fasttext(path, encoding))
        case "json":
            return Records(layout, read_json(path, encoding, names))
        case "parquet" | "arrow" | "datasets":
            return Records(layout, read_arrow(path, format))
        case "tmx" | "xliff":
            parser = TmxParser if format == "tmx" else XliffParser
            return Records(layout, parser(path, encoding, layout).entries())
        case "brat":
            raise InputError(f"{path} holds BRAT's entities. Give its folder to task=tagging.")
        case "sgml":
            raise InputError(
                f"{path} holds the segments of one language, in WMT's or IWSLT's markup. Give it "
                "as source= or target=, or to `heedful translate`."
            )
    raise InputError(
        f"{path} is read as {format}, and this task needs a table. If it is one, name its "
        "format, as in format=tsv."
    )


def has_a_row_on_each_line(
    path: Path, format: str | None, encoding: str | None, columns: Iterable[str | None]
) -> bool:
    """In CSV, only a reading from the start tells whether a line feed is within quotes."""
    if format is None:
        format = open_table(path, format, encoding, columns).layout.format
    return format in ("text", "tsv", "jsonl")


def narrow(table: Table, encoding: str | None, stretch: Stretch) -> None:
    """Have a table give only the rows of a stretch. For a part, it needs a row on each line."""
    if stretch == WHOLE:
        return
    if isinstance(table, Grid):
        table.narrow(line_rows(Path(table.file), table.layout.format, encoding, stretch))
    else:
        table.narrow(read_json_lines(Path(table.file), encoding, stretch))


def clean_text(value: Any, name: str, file: str, line: int) -> str:
    """`cell_text` with no outer spaces, and no character that only looks like a line break."""
    return without_false_breaks(cell_text(value, name, file, line)).strip()


def text_rows(
    table: Table, columns: Mapping[str, str], header: bool | None, keep: Sequence[str] = ()
) -> Iterator[Row]:
    file, names = table.file, [f"{key}={name}" for key, name in asked(columns, keep)]

    def row(line: int, values: list[Any]) -> Row:
        cells = [clean_text(*cell, file, line) for cell in zip(values, names, strict=True)]
        return Row(tuple(cells), file, line)

    return starmap(row, table.select(columns, header, keep))
