"""One split on disk: an Arrow file laid out as `datasets` saves one, and the records' lengths."""

import json
import mmap
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.checksums import BlockChecker, block_sums_of
from heedful.preprocessing.utils.arrays import Array, offsets_of, ranges

RECORDS_FILE = "data-00000-of-00001.arrow"
LENGTHS_FILE = "lengths.int32"
SUMS_FILE = block_sums_of(Path(RECORDS_FILE)).name  # only beside a large one
SPLIT_FILES = (RECORDS_FILE, LENGTHS_FILE, SUMS_FILE, "state.json", "dataset_info.json")
FRAMED_COLUMNS = ("tokens", "source", "target")  # each row has a start and an end token

_ALIGNMENT = 8  # of Arrow's buffers
_WATCHED_BYTES = 4_096  # at each end of the file
_READ_BYTES = 2**17  # asked for at a time: Linux may ignore what goes beyond this


def damaged(folder: Path, cause: object) -> InputError:
    return InputError(
        f"The prepared folder {folder} is damaged ({cause}). Copy it anew, or prepare it again "
        "with overwrite=true."
    )


def token_field(name: str, *, vocabulary: str = "vocabulary") -> pa.Field:
    """A column of ids, which `inspect` spells with that attribute of the prepared folder."""
    return pa.field(name, pa.list_(pa.int32()), metadata={"spelled_by": vocabulary})


def named_field(name: str, type_: pa.DataType, names: Sequence[str]) -> pa.Field:
    """A column of class numbers, or of lists of them, which `inspect` shows by name."""
    return pa.field(name, type_, metadata={"names": json.dumps(list(names))})


def list_column(values: Array, lengths: Array) -> pa.ListArray:
    return pa.ListArray.from_arrays(offsets_of(lengths).astype(np.int32), values)


class SplitWriter:
    """Appends batches of records, and keeps nothing of them but a histogram of their lengths."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        path.mkdir()
        self.path = path
        self.length_counts = np.zeros(0, np.int64)  # [n] records have n tokens
        self._schema = schema
        self._records = (path / RECORDS_FILE).open("wb")
        self._lengths = (path / LENGTHS_FILE).open("wb")
        self._writer = pa.ipc.new_stream(self._records, schema)

    def __len__(self) -> int:
        return int(self.length_counts.sum())

    def write(self, columns: Mapping[str, Any], lengths: Array | Sequence[int]) -> None:
        """Add records. `lengths` are their tokens that count against `batch_tokens`."""
        if not len(lengths):
            return
        self._writer.write_batch(pa.RecordBatch.from_pydict(dict(columns), schema=self._schema))
        self._lengths.write(np.asarray(lengths, "<i4").tobytes())
        counts = np.bincount(lengths, minlength=len(self.length_counts))
        counts[: len(self.length_counts)] += self.length_counts
        self.length_counts = counts

    def close(self) -> None:
        with self._records, self._lengths:
            self._writer.close()

    def describe_for_datasets(self, fingerprint: str) -> None:
        """Write the two files that `datasets.load_from_disk` looks for."""
        state: dict[str, Any] = {
            "_data_files": [{"filename": RECORDS_FILE}],
            "_fingerprint": f"{fingerprint[:16]}-{self.path.name}",
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": self.path.name,
        }
        (self.path / "state.json").write_text(json.dumps(state, indent=2))
        (self.path / "dataset_info.json").write_text("{}")


class Split:
    """Random access to memory-mapped records. Pickling it passes only the path."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.lengths: Array = np.asarray(np.memmap(path / LENGTHS_FILE, "<i4", mode="r"))
        with (path / RECORDS_FILE).open("rb") as file:
            self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._file = pa.py_buffer(self._mapping)
        self._opened_with = self._ends()
        has_sums = (path / SUMS_FILE).exists()
        self._blocks = BlockChecker(self._file, path / SUMS_FILE) if has_sums else None
        self._list_places: dict[str, tuple[Array, Array, Array]] = {}

    def __len__(self) -> int:
        return len(self.lengths)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    @cached_property
    def token_count(self) -> int:
        return int(self.lengths.sum(dtype=np.int64))

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.ipc.open_stream(self._file).schema

    def ragged(self, column: str, indices: Array) -> tuple[Array, Array]:
        """The values of a list column's rows, joined in the order asked for, and their lengths."""
        # The file is read as one flat array, so that rows of any number of Arrow batches come
        # in a single gather.
        starts, lengths = self._extents(column, indices)
        values = self._places(column)[0]
        self._check(starts * values.itemsize, (starts + lengths) * values.itemsize)
        return values[ranges(starts, lengths)], lengths

    def row_lengths(self, column: str, indices: Array) -> Array:
        """Of a list column's rows, without reading their values."""
        return self._extents(column, indices)[1]

    def _extents(self, column: str, indices: Array) -> tuple[Array, Array]:
        batches, rows = self._locate(indices)
        values, values_at, offsets_at = self._places(column)
        offsets = self._view(np.dtype("<i4"))
        entries = offsets_at[batches] + rows
        self._check(entries * offsets.itemsize, (entries + 2) * offsets.itemsize)
        starts = offsets[entries]
        lengths = (offsets[entries + 1] - starts).astype(np.int64)
        starts = values_at[batches] + starts
        shortest = 2 if column in FRAMED_COLUMNS else 0
        if np.any((lengths < shortest) | (starts < 0) | (starts + lengths > len(values))):
            raise damaged(self.path.parent, f"{self.path.name} has a broken {column} column")
        return starts, lengths

    def values(self, column: str, indices: Array) -> list[Any]:
        """A column's rows as Python values."""
        batches, rows = self._locate(indices)
        arrays = {batch: self.batches[batch].column(column) for batch in set(batches.tolist())}
        if self._blocks is not None:
            self._check(*self._bounds_of(arrays.values()))
        places = zip(batches.tolist(), rows.tolist(), strict=True)
        return [arrays[batch][row].as_py() for batch, row in places]

    def read_only_on_demand(self) -> None:
        """By default the system also reads the surroundings of each page that is touched."""
        if hasattr(mmap, "MADV_RANDOM"):
            self._mapping.madvise(mmap.MADV_RANDOM)

    def read_ahead(self, records: range) -> None:
        """Have the system read these records, in the background and in large requests."""
        if not hasattr(mmap, "MADV_WILLNEED"):
            return
        first, last = self._locate(np.array([records[0], records[-1]]))[0]
        for number, batch in enumerate(self.batches[first : last + 1], first):
            # Rows are taken to be of one size. The few that this misses are read on demand.
            rows = np.array([records.start, records.stop]) - self._first_rows[number]
            buffers = (each for column in batch.columns for each in column.buffers())
            for buffer in filter(None, buffers):
                within = rows.clip(0, len(batch)) * buffer.size // len(batch)
                start, end = (buffer.address - self._file.address + within).tolist()
                for at in range(start - start % mmap.PAGESIZE, end, _READ_BYTES):
                    self._mapping.madvise(mmap.MADV_WILLNEED, at, min(_READ_BYTES, end - at))

    @cached_property
    def batches(self) -> list[pa.RecordBatch]:
        try:
            batches = list(pa.ipc.open_stream(self._file))  # views of the file, not copies
        except (OSError, pa.ArrowException) as error:
            raise damaged(self.path.parent, f"{self.path.name} cannot be read: {error}") from error
        if (found := sum(map(len, batches))) != len(self):
            cause = f"{self.path.name} has {found:,} records instead of {len(self):,}"
            raise damaged(self.path.parent, cause)
        if self._blocks is not None:  # Arrow describes the batches between their buffers
            starts, stops = self._bounds_of(column for each in batches for column in each.columns)
            starts, stops = np.append(0, stops), np.append(starts, self._file.size)
            is_more_than_padding = stops - starts >= _ALIGNMENT
            self._check(starts[is_more_than_padding], stops[is_more_than_padding])
        return batches

    def _bounds_of(self, columns: Iterable[pa.Array]) -> tuple[Array, Array]:
        """Where their buffers start and stop in the file, in its order."""
        buffers = (each for column in columns for each in column.buffers() if each and each.size)
        found = sorted((each.address - self._file.address, each.size) for each in buffers)
        starts, sizes = np.array(found, np.int64).reshape(-1, 2).T
        return starts, starts + sizes

    def _check(self, starts: Array, stops: Array) -> None:
        if self._blocks is not None and not self._blocks.are_sound(starts, stops):
            cause = f"{self.path.name}/{RECORDS_FILE} has changed since it was written"
            raise damaged(self.path.parent, cause)

    @cached_property
    def _first_rows(self) -> Array:
        return offsets_of(np.array([len(batch) for batch in self.batches]))

    def _locate(self, indices: Array) -> tuple[Array, Array]:
        """The Arrow batch of each record, and its row there."""
        if self._ends() != self._opened_with:
            raise InputError(
                f"{self.path / RECORDS_FILE} was written to while it was being read. Put the data "
                "back as it was, and run the command again."
            )
        indices = np.asarray(indices, np.int64)
        if len(indices) and not 0 <= indices.min() <= indices.max() < len(self):
            raise IndexError(f"{self.path} has records 0 to {len(self) - 1}")
        batches = np.searchsorted(self._first_rows, indices, side="right") - 1
        return batches, indices - self._first_rows[batches]

    def _ends(self) -> bytes:
        """They tell a copy over the open file. A file that is moved or deleted stays as it was."""
        if self._mapping.size() != self._file.size:
            return b""  # reading past its new end would kill the process
        return bytes(self._file[:_WATCHED_BYTES]) + bytes(self._file[-_WATCHED_BYTES:])

    def _view(self, dtype: np.dtype[Any]) -> Array:
        return np.frombuffer(self._file, dtype, count=self._file.size // dtype.itemsize)

    def _places(self, column: str) -> tuple[Array, Array, Array]:
        """The file as values of the column's type, and where each batch has values and offsets."""
        if column not in self._list_places:
            value_type = self.schema.field(column).type.value_type
            if not pa.types.is_integer(value_type) and not pa.types.is_floating(value_type):
                raise TypeError(f"{column} holds lists of {value_type}, not of numbers")
            dtype = np.dtype(value_type.to_pandas_dtype())
            # A list array's buffers: validity, offsets, the values' validity, values.
            buffers = [batch.column(column).buffers() for batch in self.batches]
            offsets_at = np.array([each[1].address - self._file.address for each in buffers])
            values_at = np.array([each[3].address - self._file.address for each in buffers])
            places = self._view(dtype), values_at // dtype.itemsize, offsets_at // 4
            self._list_places[column] = places
        return self._list_places[column]
