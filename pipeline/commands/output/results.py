"""A result for each input, in the format that the name of `output=` says."""

import json
import logging
import math
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

from xopen import xopen

from heedful.pipeline.commands.output.files import writing
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.cells import JsonNumber, scalar_text
from heedful.preprocessing.readers.files import COMPRESSION_SUFFIXES, extension

log = logging.getLogger(__name__)

Result = dict[str, Any]
Write = Callable[[Iterable[Result]], None]

_OF_TABLES = (".csv", ".tsv")
_OF_RECORDS = (*_OF_TABLES, ".jsonl", ".ndjson", ".json")
_NOT_WRITTEN = re.compile(
    r"\.(xls[xmb]?|ods|parquet|arrow|feather|npy|npz|pkl|pickle|h5|db|sqlite|docx?|odt|pdf"
    r"|zip|tar|tgz|7z|rar|lz4|lzma)"
)
_MARKUP = re.compile(r"\.(rtf|html?|xml|sgml?|tmx|xlf|xliff|ya?ml|conllu?)")
_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_HARMLESS = re.compile(r"[-+]([0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?)?")  # a number, or a sign alone


def check_output_name(output: str | None) -> None:
    if _NOT_WRITTEN.fullmatch(suffix := extension(Path(output or ""))):
        raise InputError(
            f"output={output}: {suffix} cannot be written. Choose .csv, .tsv, .jsonl or .txt, "
            f"and to compress it add one of {', '.join(COMPRESSION_SUFFIXES)}."
        )
    if _MARKUP.fullmatch(suffix):
        log.warning(f"output={output} gets a plain line for each result, with no {suffix} markup.")


@contextmanager
def writing_results(output: str | None, *, line: str | None = None) -> Iterator[Write]:
    """Where the name says nothing, a result is its value under `line`, or else a line of JSON.

    A .json file gets JSON Lines too, as from `datasets`.
    """
    path = Path(output or "")
    suffix, packing = extension(path), path.suffix.lower()
    with ExitStack() as stack:
        out = stack.enter_context(writing(output))
        if packing in COMPRESSION_SUFFIXES:
            options: dict[str, Any] = {"format": packing[1:], "encoding": "utf-8", "newline": "\n"}
            out = stack.enter_context(xopen(out.buffer, "wt", threads=0, **options))
        lines = out
        if suffix in _OF_TABLES:  # a header has to know all results
            lines = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8"))

        def write(results: Iterable[Result]) -> None:
            for result in results:
                bare = line is not None and suffix not in _OF_RECORDS
                print(result[line or ""] if bare else _json(result), file=lines)
            lines.flush()

        yield write
        if suffix in _OF_TABLES:
            _write_table(lines, out, tabs=suffix == ".tsv")


def with_kept(result: Result, kept: dict[str, Any] | None) -> Result:
    """The columns of `keep=` come first. An answer's id is that column already."""
    columns: Result = {}
    for name, value in (kept or {}).items():
        while name in columns or (name in result and name != "id"):
            name = f"input_{name}"
        columns[name] = _plain(value)
    return columns | {key: value for key, value in result.items() if key not in columns}


def _plain(value: Any) -> Any:
    """A cell as JSON can hold it."""
    if isinstance(value, JsonNumber) and len(value) < 100:
        value = json.loads(value)
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    return str(value).encode(errors="backslashreplace").decode()  # JSON may hold half a character


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _write_table(lines: TextIO, out: TextIO, *, tabs: bool) -> None:
    def rows() -> Iterator[dict[str, str]]:
        lines.seek(0)
        return (dict(_cells(json.loads(line))) for line in lines)

    def write(cells: Iterable[str]) -> None:
        out.write((",", "\t")[tabs].join(_escaped(cell, tabs) for cell in cells) + "\n")

    if names := list(dict.fromkeys(name for row in rows() for name in row)):
        write(names)
        for row in rows():
            write(row.get(name, "") for name in names)


def _cells(result: Result, prefix: str = "") -> Iterator[tuple[str, str]]:
    """An object's values get columns such as probabilities.good. A list stays JSON."""
    for name, value in result.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{name}.")
        else:
            yield prefix + name, _json(value) if isinstance(value, list) else scalar_text(value)


def _escaped(cell: str, tabs: bool) -> str:
    if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell):
        cell = "'" + cell  # or a spreadsheet would run it
    if tabs:  # TSV quotes nothing, but spreadsheets and pandas take a first quote for one that does
        cell = re.sub("[\t\r\n]", " ", cell)
    needs_quotes = cell.startswith('"') if tabs else re.search('[",;\t\r\n]', cell)
    return '"{}"'.format(cell.replace('"', '""')) if needs_quotes else cell
