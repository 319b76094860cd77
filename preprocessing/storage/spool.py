"""Records parked on disk between passes, so that the input is read once and memory stays level."""

import marshal
from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import Path
from typing import Any

from heedful.preprocessing.utils.arrays import Array

CHUNK_CHARACTERS = 250_000
_RECORD_OVERHEAD = 16  # keeps a chunk of empty records finite
_SIZE_BYTES = 8  # before each chunk

Record = tuple[Any, ...]


class Spool:
    """A list of plain tuples, written once and then read in chunks."""

    def __init__(self, path: Path) -> None:
        self.characters = 0
        self._path = path
        self._flushed = 0
        self._chunk: list[Record] = []
        self._chunk_characters = 0
        path.touch()

    def append(self, record: Record, characters: int) -> None:
        self._chunk.append(record)
        self.characters += characters
        self._chunk_characters += characters + _RECORD_OVERHEAD
        if self._chunk_characters >= CHUNK_CHARACTERS:
            self._flush()

    @property
    def chunk_count(self) -> int:
        return self._flushed + bool(self._chunk)

    def chunks(self, chosen: Array | None = None) -> Iterator[list[Record]]:
        """The records in order: all, or those at which the boolean array `chosen` is true."""
        start = 0
        for chunk in read_chunks(self.close()):
            end = start + len(chunk)
            yield chunk if chosen is None else list(compress(chunk, chosen[start:end].tolist()))
            start = end

    def records(self, chosen: Array | None = None) -> Iterable[Record]:
        if chosen is not None and not chosen.any():
            return ()
        return (record for chunk in self.chunks(chosen) for record in chunk)

    def close(self) -> Path:
        """The file, for `read_chunks`."""
        self._flush()
        return self._path

    def _flush(self) -> None:
        if self._chunk:
            packed = marshal.dumps(self._chunk)
            with self._path.open("ab") as file:
                file.writelines([len(packed).to_bytes(_SIZE_BYTES), packed])
            self._chunk, self._chunk_characters = [], 0
            self._flushed += 1


def read_chunks(path: Path) -> Iterator[list[Record]]:
    with path.open("rb") as file:
        while size := file.read(_SIZE_BYTES):
            yield marshal.loads(file.read(int.from_bytes(size)))
