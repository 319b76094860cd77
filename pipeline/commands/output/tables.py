"""Results as a table: CSV, TSV, Excel or Parquet."""

import json
import logging
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, TextIO

import pyarrow as pa

from heedful.pipeline.schema import flattened
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_SHEET_ROWS
from heedful.preprocessing.readers.cells import scalar_text
from heedful.preprocessing.readers.own_tables import text_of_cell, written_cell

log = logging.getLogger(__name__)

TEXT_TABLES, BINARY_TABLES = (".csv", ".tsv"), (".xlsx", ".parquet")

_SHEET_COLUMNS, _CELL_CHARACTERS, _EXACT_DIGITS = 16_384, 32_767, 15  # Excel's limits
# What XML cannot hold, and what would be taken for the escape of such a character.
_ESCAPED_IN_A_SHEET = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_ROWS_AT_ONCE = 4_096


class Table:
    """Its header has to know all results, so they wait in the file `spool`."""

    def __init__(self, suffix: str, spool: TextIO) -> None:
        self._suffix, self._spool, self._count = suffix, spool, 0
        self._columns: dict[str, dict[str, None]] = {}  # by the key of a result that they spread

    def add(self, result: dict[str, Any]) -> None:
        row: dict[str, Any] = {}
        for key, value in result.items():
            cells = flattened({key: value})  # an object gives columns such as probabilities.good
            self._columns.setdefault(key, {}).update(dict.fromkeys(cells))
            row |= cells
        self._count += 1
        if self._suffix == ".xlsx":
            self._require_room_in_a_sheet(row)
        print(json.dumps(row), file=self._spool)

    def write(self, out: TextIO) -> None:
        names = list(dict.fromkeys(chain(*self._columns.values())))
        if self._suffix == ".parquet":
            self._write_parquet(names, out)
        elif self._suffix == ".xlsx":
            self._write_sheet(names, out)
        elif names:
            self._write_text(names, out, tabs=self._suffix == ".tsv")

    def _rows(self, names: list[str]) -> Iterator[list[Any]]:
        self._spool.seek(0)
        return (list(map(json.loads(line).get, names)) for line in self._spool)

    def _write_text(self, names: list[str], out: TextIO, *, tabs: bool) -> None:
        guarded = 0
        for row in chain([names], self._rows(names)):
            texts = list(map(_text, row))
            guarded += sum(text_of_cell(f"'{text}", tabs=False) == text for text in texts)
            cells = (written_cell(text, tabs=tabs) for text in texts)
            # Other programs would skip an empty line.
            print(("\t" if tabs else ",").join(cells) or '""', file=out)
        if guarded:
            log.warning(
                "Cells that a spreadsheet would take for a formula start with an added ': "
                f"{guarded:,}. heedful reads them back without it. For other programs, let output= "
                "end in .xlsx, .parquet or .jsonl."
            )

    def _require_room_in_a_sheet(self, row: dict[str, Any]) -> None:
        """openpyxl would cut a long text in silence."""
        longest = max(len(_sheet_text(each).encode("utf-16-le")) for each in row.values())
        for count, most, what in (
            (self._count + 1, MAX_SHEET_ROWS, "rows"),
            (len(row), _SHEET_COLUMNS, "columns"),
            (longest // 2, _CELL_CHARACTERS, "characters in a cell"),
        ):
            if count > most:
                raise InputError(
                    f"Result {self._count:,} does not fit an .xlsx file, which holds {most:,} "
                    f"{what}. Let output= end in .parquet, .csv or .jsonl."
                )

    def _write_sheet(self, names: list[str], out: TextIO) -> None:
        from openpyxl import Workbook
        from openpyxl.cell import WriteOnlyCell

        book = Workbook(write_only=True)
        sheet = book.create_sheet()

        def cell(value: Any) -> Any:
            if isinstance(value, int) and abs(value) < 10**_EXACT_DIGITS:
                return value
            if value is None or isinstance(value, float):
                return value
            text = WriteOnlyCell(sheet, _sheet_text(value))
            text.data_type = "s"  # whatever it starts with
            text.number_format = "@"  # and so it stays when a person edits the cell
            return text

        for number, row in enumerate(chain([names], self._rows(names))):
            if number == self._count and all(value is None for value in row):
                sheet.append(["#N/A"] * len(row))  # a sheet ends at its last value
            else:
                sheet.append(list(map(cell, row)))
        book.save(out.buffer)

    def _write_parquet(self, names: list[str], out: TextIO) -> None:
        """A column whose values share no type holds their texts."""
        from pyarrow import parquet

        def batches() -> Iterator[Iterator[tuple[Any, ...]]]:
            rows = self._rows(names)
            while batch := list(islice(rows, _ROWS_AT_ONCE)):
                yield zip(*batch, strict=True)

        types = [pa.null()] * len(names)
        for columns in batches():
            types = list(map(_common_type, types, columns))
        schema = pa.schema(zip(names, types, strict=True))
        with parquet.ParquetWriter(out.buffer, schema) as writer:
            for columns in batches():
                writer.write_batch(pa.record_batch(list(map(_array, types, columns)), schema))


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else scalar_text(value)


def _sheet_text(value: Any) -> str:
    return _ESCAPED_IN_A_SHEET.sub(lambda found: f"_x{ord(found[0]):04X}_", _text(value))


def _common_type(earlier: Any, values: tuple[Any, ...]) -> Any:
    try:
        schemas = [pa.schema({"": each}) for each in (earlier, pa.array(values).type)]
        common = pa.unify_schemas(schemas).types[0]
    except (pa.ArrowException, OverflowError):
        return pa.string()
    return pa.string() if "struct<>" in str(common) else common  # Parquet has no empty object


def _array(kind: Any, values: tuple[Any, ...]) -> Any:
    if kind == pa.string():
        values = tuple(None if value is None else _text(value) for value in values)
    return pa.array(values, kind)
