"""Any table, whatever its format, as the columns that a task asks for."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.arrow import read_arrow, read_parquet, read_saved_dataset
from heedful.preprocessing.readers.cells import cell_text
from heedful.preprocessing.readers.columns import is_position
from heedful.preprocessing.readers.delimited import read_delimited
from heedful.preprocessing.readers.excel import read_sheet
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.grid import Grid
from heedful.preprocessing.readers.json_files import read_json, read_json_lines
from heedful.preprocessing.readers.lines import without_false_breaks
from heedful.preprocessing.readers.records import Records
from heedful.preprocessing.readers.tmx import read_tmx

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
) -> Iterator[Row]:
    """Every row of every file. `columns` maps settings to their values: {"text": "sentence"}."""
    for path in find_files(pattern):
        found = detect_format(path, format, encoding)
        yield from text_rows(open_table(path, found, encoding, columns.values()), columns, header)


def open_table(
    path: Path, format: str | None, encoding: str | None, columns: Iterable[str | None] = ()
) -> Table:
    """`format` is what `detect_format` found. The `columns` help to tell separators and sheets."""
    file = str(path)
    names = [column for column in columns if column is not None and not is_position(column)]
    match format:
        case None | "text" | "tsv" | "csv" | "comma" | "semicolon":
            return Grid(file, read_delimited(path, format, encoding, names))
        case "xlsx":
            return Grid(file, read_sheet(path, names), even=False)
        case "jsonl":
            return Records(file, read_json_lines(path, encoding))
        case "json":
            return Records(file, read_json(path, encoding))
        case "parquet":
            return Records(file, read_parquet(path))
        case "arrow":
            return Records(file, read_arrow(path))
        case "datasets":
            return Records(file, read_saved_dataset(path))
        case "tmx":
            return Records(file, read_tmx(path, encoding), sparse=True)
    raise InputError(
        f"{path} is read as {format}, and this task needs a table. If it is one, name its "
        "format, as in format=tsv."
    )


def text_rows(table: Table, columns: Mapping[str, str], header: bool | None) -> Iterator[Row]:
    file, labels = table.file, [f"{setting}={column}" for setting, column in columns.items()]
    for line, values in table.select(columns, header):
        cells = [
            without_false_breaks(cell_text(value, label, file, line)).strip()
            for value, label in zip(values, labels, strict=True)
        ]
        yield Row(tuple(cells), file, line)
