"""Parquet files and saved `datasets` folders. Class numbers become the classes' names."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import failures_as_messages
from heedful.preprocessing.readers.records import Entries

_ROWS_AT_ONCE = 256


def read_parquet(path: Path) -> Entries:
    from pyarrow.parquet import ParquetFile

    with failures_as_messages(path), ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        yield from _entries(file.schema_arrow, file.iter_batches(_ROWS_AT_ONCE, use_threads=False))


def read_saved_dataset(path: Path) -> Entries:
    import datasets

    with failures_as_messages(path):
        saved = datasets.load_from_disk(str(path))
        if isinstance(saved, dict):
            if len(saved) != 1:
                splits = ", ".join(str(path / name) for name in saved)
                raise InputError(f"{path} holds several splits. Give one of them: {splits}.")
            (saved,) = saved.values()
        yield from _entries(saved.features.arrow_schema, saved.data.to_batches(_ROWS_AT_ONCE))


def _entries(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Entries:
    classes = _class_names(schema)
    records = (record for batch in batches for record in batch.to_pylist())
    for number, record in enumerate(records, 1):
        for column, names in classes.items():
            record[column] = _spell(record[column], names)
        yield number, record


def _class_names(schema: pa.Schema) -> dict[str, dict[int, str]]:
    """The names that `datasets` keeps for each column of classes, or of lists of classes."""
    if b"huggingface" not in (schema.metadata or {}):
        return {}  # and spare the import, which takes a second
    from datasets import ClassLabel, Features

    features = Features.from_arrow_schema(schema).items()
    leaves = {column: getattr(feature, "feature", feature) for column, feature in features}
    return {
        column: {-1: "", **dict(enumerate(leaf.names))}  # -1 is unlabelled
        for column, leaf in leaves.items()
        if isinstance(leaf, ClassLabel)
    }


def _spell(value: Any, names: dict[int, str]) -> Any:
    if isinstance(value, list):
        return [names.get(each, each) for each in value]
    return names.get(value, value)
