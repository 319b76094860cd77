"""Records parked on disk between passes, so that the input is read once and memory stays level."""

import marshal
from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import Path
from typing import Any

from heedful.preprocessing.utils.arrays import Array

CHUNK_CHARACTERS = 250_000
_RECORD_OVERHEAD = 16  # keeps a chunk of empty records finite

Record = tuple[Any, ...]


class Spool:
    """A list of plain tuples, written once and then read in chunks."""

    def __init__(self, path: Path) -> None:
        self.characters = 0
        self._path = path
        self._chunk_bytes: list[int] = []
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
        return len(self._chunk_bytes) + bool(self._chunk)

    def chunks(self, chosen: Array | None = None) -> Iterator[list[Record]]:
        """The records in order: all, or those at which the boolean array `chosen` is true."""
        self._flush()
        start = 0
        with self._path.open("rb") as file:
            for size in self._chunk_bytes:
                chunk = marshal.loads(file.read(size))
                end = start + len(chunk)
                yield chunk if chosen is None else list(compress(chunk, chosen[start:end].tolist()))
                start = end

    def records(self, chosen: Array | None = None) -> Iterable[Record]:
        if chosen is not None and not chosen.any():
            return ()
        return (record for chunk in self.chunks(chosen) for record in chunk)

    def _flush(self) -> None:
        if self._chunk:
            with self._path.open("ab") as file:
                self._chunk_bytes.append(file.write(marshal.dumps(self._chunk)))
            self._chunk, self._chunk_characters = [], 0
