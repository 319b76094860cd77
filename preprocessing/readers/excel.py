"""A sheet of an Excel workbook."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_SHEET_ROWS, MAX_WORKBOOK_BYTES
from heedful.preprocessing.readers.cells import SpreadsheetError, scalar_text
from heedful.preprocessing.readers.files import failures_as_messages, split_sheet
from heedful.preprocessing.readers.header import Rows, find_header, head_of

# Only these need an escape. Any other _x0041_ is text, whose own escape openpyxl has undone.
_ESCAPED = re.compile("_x(00[01][0-9A-F]|005F)_", re.IGNORECASE)


def read_sheet(path: Path, names: Sequence[str] = ()) -> Rows:
    """The sheet after the path's `#`, or the only one with data, or the only one with `names`."""
    from openpyxl import load_workbook  # with defusedxml beside it, it refuses XML entities

    path, title = split_sheet(path)
    with failures_as_messages(path), path.open("rb") as file:
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{path} unpacks to more than the limit of {MAX_WORKBOOK_BYTES:,} bytes. "
                "Save it as CSV."
            )
        with warnings.catch_warnings(action="ignore"):  # about styles, which we do not read
            book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            if sheet := _choose_sheet(path, book.worksheets, title, names):
                yield from _rows(path, sheet)


def _choose_sheet(path: Path, sheets: list[Any], title: str | None, names: Sequence[str]) -> Any:
    if title is not None:
        chosen = [sheet for sheet in sheets if sheet.title.casefold() == title.casefold()]
    else:
        heads = {s: head_of(_rows(path, s)) for s in sheets if s.sheet_state == "visible"}
        chosen = [sheet for sheet, head in heads.items() if head]
        if not chosen:
            return None
        named = [sheet for sheet in chosen if find_header(heads[sheet], names)]
        chosen = named or chosen
    if len(chosen) != 1:
        titles = [sheet.title for sheet in chosen or sheets]
        fullest = max(chosen or sheets, key=lambda sheet: _wide_rows(path, sheet))
        raise InputError(
            f"{path} has the sheets {', '.join(map(repr, titles))}. Name one of them after the "
            f"file, as in {f'{path}#{fullest.title}'!r}."
        )
    return chosen[0]


def _wide_rows(path: Path, sheet: Any) -> int:
    return sum(len(cells) > 1 for _, cells in head_of(_rows(path, sheet)))


def _rows(path: Path, sheet: Any) -> Rows:
    sheet.reset_dimensions()  # some programs state them wrongly
    # openpyxl would pad each row up to its last styled cell, which may stand in column 16,384.
    sheet._get_row = lambda stored, *_: stored
    for number, stored in enumerate(sheet.iter_rows(), 1):
        if number > MAX_SHEET_ROWS:
            raise InputError(f"{path} has more than the limit of {MAX_SHEET_ROWS:,} rows.")
        texts = {cell["column"]: text for cell in stored if (text := _text(cell))}
        cells = [""] * max(texts, default=0)
        for column, text in texts.items():
            cells[column - 1] = text
        yield number, cells


def _text(cell: dict[str, Any]) -> str:
    if cell["data_type"] == "e":
        return SpreadsheetError(cell["value"])
    return _ESCAPED.sub(lambda escape: chr(int(escape[1], 16)), _shown(cell["value"]))


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # Excel's own precision
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return scalar_text(value)
