"""Parquet and Arrow files, and saved `datasets` folders. Class numbers become their names."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import check_expansion, failures_as_messages
from heedful.preprocessing.readers.formats import ARROW_FORMATS
from heedful.preprocessing.readers.records import Entries

_ROWS_AT_ONCE = 8  # Parquet stores a repeated value once, and each row unpacks a copy of it


def read_arrow(path: Path, format: str) -> Entries:
    with _opened(path, format) as (schema, batches):
        classes = _class_names(schema)
        records = (record for batch in batches for record in batch.to_pylist())
        for number, record in enumerate(records, 1):
            for column, names in classes.items():
                record[column] = _spell(record[column], names)
            yield number, record


def stored_classes(path: Path, format: str, column: str | None) -> list[str]:
    """The names of a column's classes in their stored order, if the file has one."""
    if format not in ARROW_FORMATS:
        return []
    with _opened(path, format) as (schema, _):
        return list(filter(None, _class_names(schema).get(column or "", {}).values()))


@contextmanager
def _opened(path: Path, format: str) -> Iterator[tuple[pa.Schema, Iterable[pa.RecordBatch]]]:
    with failures_as_messages(path):
        if format == "datasets":
            saved = _saved_split(path)
            yield saved.features.arrow_schema, saved.data.to_batches(_ROWS_AT_ONCE)
        elif format == "parquet":
            from pyarrow.parquet import ParquetFile

            with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                check_expansion(path, sum(g.total_byte_size for g in groups), path.stat().st_size)
                batches = file.iter_batches(_ROWS_AT_ONCE, use_threads=False)
                yield file.schema_arrow, _within_limit(path, batches)
        else:
            with pa.memory_map(str(path)) as file:
                is_feather = file.read_at(6, 0) == b"ARROW1"  # else a stream, as `datasets` saves
                batches = reader = (pa.ipc.open_file if is_feather else pa.ipc.open_stream)(file)
                if is_feather:
                    batches = map(reader.get_batch, range(reader.num_record_batches))
                yield reader.schema, _within_limit(path, batches)


def _saved_split(path: Path) -> Any:
    import datasets

    saved = datasets.load_from_disk(str(path))
    if not isinstance(saved, dict):
        return saved
    if len(saved) != 1:
        splits = ", ".join(str(path / name) for name in saved)
        raise InputError(f"{path} holds several splits. Give one of them: {splits}.")
    return next(iter(saved.values()))


def _within_limit(path: Path, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    unpacked, packed = 0, path.stat().st_size
    for batch in batches:
        unpacked += batch.get_total_buffer_size()
        check_expansion(path, unpacked, packed)
        yield from (batch.slice(at, _ROWS_AT_ONCE) for at in range(0, len(batch), _ROWS_AT_ONCE))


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
