"""A result for each input, in the format that the name of `output=` says."""

import json
import logging
import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from xopen import xopen

from heedful.pipeline.commands.output.files import writing
from heedful.pipeline.commands.output.tables import BINARY_TABLES, TEXT_TABLES, Table
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.cells import JsonNumber
from heedful.preprocessing.readers.files import COMPRESSION_SUFFIXES, extension

log = logging.getLogger(__name__)

Result = dict[str, Any]
Write = Callable[[Iterable[Result]], None]

_JSON_LINES = (".jsonl", ".ndjson", ".json")
_NOT_WRITTEN = re.compile(
    r"\.(xls[mb]?|ods|arrow|feather|npy|npz|pkl|pickle|h5|db|sqlite|docx?|odt|pdf"
    r"|zip|tar|tgz|7z|rar|lz4|lzma)"
)
_MARKUP = re.compile(r"\.(rtf|html?|xml|sgml?|tmx|xlf|xliff|ya?ml|conllu?)")


def check_output_name(output: str | None) -> None:
    suffix = extension(path := Path(output or ""))
    if _NOT_WRITTEN.fullmatch(suffix):
        raise InputError(
            f"output={output}: {suffix} cannot be written. Choose .xlsx or .parquet; or .csv, "
            f".tsv, .jsonl or .txt, and to compress those add {', '.join(COMPRESSION_SUFFIXES)}."
        )
    if suffix in BINARY_TABLES and path.suffix.lower() != suffix:
        raise InputError(f"output={output}: let the name end in {suffix}, which is compressed.")
    if _MARKUP.fullmatch(suffix):
        log.warning(f"output={output} gets a plain line for each result, with no {suffix} markup.")


@contextmanager
def writing_results(
    output: str | None, *, overwrite: bool, line: str | None = None
) -> Iterator[Write]:
    """Where the name says nothing, a result is its value under `line`, or else a line of JSON.

    A .json file gets JSON Lines too, as from `datasets`.
    """
    path = Path(output or "")
    suffix, packing = extension(path), path.suffix.lower()
    with ExitStack() as stack:
        out, table = stack.enter_context(writing(output, overwrite=overwrite)), None
        if packing in COMPRESSION_SUFFIXES:
            options: dict[str, Any] = {"format": packing[1:], "encoding": "utf-8", "newline": "\n"}
            out = stack.enter_context(xopen(out.buffer, "wt", threads=0, **options))
        if suffix in (*TEXT_TABLES, *BINARY_TABLES):
            table = Table(suffix, stack.enter_context(tempfile.TemporaryFile("w+")))

        def write(results: Iterable[Result]) -> None:
            for result in results:
                if table is not None:
                    table.add(result)
                elif line is not None and suffix not in _JSON_LINES:
                    print(result[line], file=out)
                else:
                    print(json.dumps(result, ensure_ascii=False), file=out)
            out.flush()

        yield write
        if table is not None:
            table.write(out)


@contextmanager
def writing_vectors(output: str | None, width: int, overwrite: bool) -> Iterator[Write]:
    """As a .npy file of fp32, with a row of NaN for a null. Its header has to know the count."""
    with writing(output, overwrite=overwrite) as out, tempfile.TemporaryFile() as spool:
        yield lambda results: spool.writelines(
            np.full(width, each["embedding"] or np.nan, "<f4").tobytes() for each in results
        )
        shape = spool.tell() // (4 * width), width
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(out.buffer, header)
        spool.seek(0)
        shutil.copyfileobj(spool, out.buffer)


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
