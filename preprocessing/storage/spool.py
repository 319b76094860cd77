"""Records parked on disk between passes, so that the input is read once and memory stays level."""

import marshal
from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from heedful.preprocessing.utils.arrays import Array

CHUNK_CHARACTERS = 250_000
_RECORD_OVERHEAD = 16  # keeps a chunk of empty records finite
_SIZE_BYTES = 8  # before each chunk

Record = tuple[Any, ...]


class Spooled(NamedTuple):
    """Whole chunks of a spool, from the byte `offset` on."""

    path: Path
    records: int
    characters: int
    offset: int = 0

    @property
    def keys_file(self) -> Path:
        """Two uint64 for each record, where a shard has read them."""
        return self.path.with_suffix(".keys")


class Spool:
    """A list of plain tuples, written once and then read in chunks."""

    def __init__(self, path: Path) -> None:
        self.characters = 0
        self._path = path
        self._flushed: list[Spooled] = []  # a chunk each
        self._chunk: list[Record] = []
        self._chunk_characters = 0
        path.touch()

    def append(self, record: Record, characters: int) -> None:
        self._chunk.append(record)
        self.characters += characters
        self._chunk_characters += characters + _RECORD_OVERHEAD
        if self._chunk_characters >= CHUNK_CHARACTERS:
            self._flush()

    def records(self, chosen: Array | None = None) -> Iterable[Record]:
        """In order: all, or those at which the boolean array `chosen` is true."""
        records = (record for chunk in read_chunks(self.close()) for record in chunk)
        if chosen is None:
            return records
        return compress(records, chosen) if chosen.any() else ()

    def parts(self, characters: int) -> list[Spooled]:
        """Each but the last has at least so many, and is the work of one task."""
        self._flush()
        parts = self._flushed[:1]
        for chunk in self._flushed[1:]:
            last = parts[-1]
            if last.characters >= characters:
                parts.append(chunk)
            else:
                size = last.records + chunk.records, last.characters + chunk.characters
                parts[-1] = Spooled(self._path, *size, last.offset)
        return parts

    def close(self) -> Path:
        """The file, for `read_chunks`."""
        self._flush()
        return self._path

    def _flush(self) -> None:
        if self._chunk:
            packed = marshal.dumps(self._chunk)
            with self._path.open("ab") as file:
                characters = self._chunk_characters - _RECORD_OVERHEAD * len(self._chunk)
                self._flushed.append(Spooled(self._path, len(self._chunk), characters, file.tell()))
                file.writelines([len(packed).to_bytes(_SIZE_BYTES), packed])
            self._chunk, self._chunk_characters = [], 0


def read_chunks(path: Path, offset: int = 0) -> Iterator[list[Record]]:
    with path.open("rb") as file:
        file.seek(offset)
        while size := file.read(_SIZE_BYTES):
            yield marshal.loads(file.read(int.from_bytes(size)))
