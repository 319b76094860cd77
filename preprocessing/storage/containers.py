"""A table in Python's memory, as a file for the readers. Its library is never imported here."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.writing import reporting_failure_to_write


def is_table(value: object) -> bool:
    """A DataFrame, an Arrow table, a `datasets.Dataset`, or a list of dicts."""
    if isinstance(value, list | tuple):
        rows = [row for row in value if row is not None]
        return bool(rows) and all(isinstance(row, Mapping) for row in rows)
    is_dataset = hasattr(type(value), "save_to_disk") and not isinstance(value, Mapping)
    return is_dataset or hasattr(type(value), "columns")


def is_null(value: object) -> bool:
    """None, NaN, or what pandas has in their place."""
    is_nan = isinstance(value, float) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


@contextmanager
def as_file(table: Any, name: str) -> Iterator[Path]:
    """An error speaks of `name`, and not of the temporary file."""
    with tempfile.TemporaryDirectory() as folder:
        with reporting_failure_to_write(f"a copy of {name} to {Path(folder).parent} (TMPDIR)"):
            path = _write(table, Path(folder, "input"))
        try:
            yield path
        except InputError as error:
            message = str(error).replace(f"{path}, line", f"{path}, row").replace(str(path), name)
            raise InputError(message.removesuffix(" For plain lines, add format=text.")) from error


def _write(table: Any, stem: Path) -> Path:
    if hasattr(table, "itertuples"):  # pandas, whose columns may mix types, as Arrow's may not
        names = list(map(str, table.columns))
        if len(set(names)) < len(names):
            raise InputError(f"Two columns are named {max(names, key=names.count)!r}. Rename one.")
        rows = table.itertuples(index=False, name=None)
        table = (dict(zip(names, row, strict=True)) for row in rows)
    elif not isinstance(table, list | tuple):
        # A Dataset's own table may hold other rows than it does, as after `filter`.
        table = table.with_format("arrow")[:] if hasattr(table, "with_format") else pa.table(table)
        with pa.ipc.new_stream(str(path := stem.with_suffix(".arrow")), table.schema) as writer:
            writer.write_table(table)
        return path
    else:
        nulls = dict.fromkeys(next(row for row in table if row is not None))
        table = (nulls if row is None else row for row in table)
    with (path := stem.with_suffix(".jsonl")).open("w", encoding="ascii") as file:
        file.writelines(
            json.dumps(dict(row), default=_plain, skipkeys=True) + "\n" for row in table
        )
    return path


def _plain(value: Any) -> Any:
    if is_null(value):
        return None
    return value.tolist() if hasattr(value, "tolist") else str(value)
