"""Making one file of the shards' files. Workers copy the bytes."""

import tempfile
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heedful.preprocessing.storage.shards import Shard, Shards
from heedful.preprocessing.storage.split import LENGTHS_FILE, RECORDS_FILE, SplitWriter

# Of the new file, for each task. So no two machines write to one page or stripe.
_BLOCK_BYTES = 2**26
_BYTES_AT_ONCE = 2**18
_END_OF_STREAM_BYTES = 8  # in Arrow's format


class _Piece(NamedTuple):
    file: Path
    start: int
    stop: int


def assemble(shards: Shards, parts: Sequence[Shard], *names: str, to: Path | None = None) -> Path:
    """The parts' files of each name in turn, end to end. By default it goes to scratch."""
    to = to or Path(tempfile.mkdtemp(dir=shards.scratch), "assembled")
    files = ((part, name) for name in names for part in parts if name in part.sizes)
    _join(shards, (_Piece(part.folder / name, 0, part.sizes[name]) for part, name in files), to)
    return to


def assemble_split(
    shards: Shards, parts: Sequence[Shard], schema: pa.Schema, to: Path
) -> SplitWriter:
    """Of the splits that the parts hold under its name. Their facts have their `length_counts`."""
    split, records = SplitWriter(to, schema), f"{to.name}/{RECORDS_FILE}"
    split.close()  # the workers fill its files
    parts = [part for part in parts if part.facts[to.name]]
    counts = zip_longest(*(part.facts[to.name] for part in parts), fillvalue=0)
    split.length_counts = np.fromiter(map(sum, counts), np.int64)
    # Each is a whole stream. Only the first keeps its schema, and only the last its end mark.
    pieces = (
        _Piece(
            part.folder / records,
            schema.serialize().size * (part is not parts[0]),
            part.sizes[records] - _END_OF_STREAM_BYTES * (part is not parts[-1]),
        )
        for part in parts
    )
    _join(shards, pieces, to / RECORDS_FILE)
    assemble(shards, parts, f"{to.name}/{LENGTHS_FILE}", to=to / LENGTHS_FILE)
    return split


def _join(shards: Shards, pieces: Iterable[_Piece], to: Path) -> None:
    blocks: dict[int, list[_Piece]] = {}  # by where they start in the new file
    size = 0
    for file, start, stop in pieces:
        while start < stop:
            used = size % _BLOCK_BYTES
            taken = min(stop - start, _BLOCK_BYTES - used)
            blocks.setdefault(size - used, []).append(_Piece(file, start, start + taken))
            start, size = start + taken, size + taken
    with to.open("wb") as new:
        new.truncate(size)
    list(shards.engine.map(partial(_copy, to), list(blocks.items())))


def _copy(to: Path, block: tuple[int, list[_Piece]]) -> None:
    place, pieces = block
    with to.open("r+b") as new:
        new.seek(place)
        for path, start, stop in pieces:
            with path.open("rb") as file:
                file.seek(start)
                for at in range(start, stop, _BYTES_AT_ONCE):
                    new.write(file.read(min(_BYTES_AT_ONCE, stop - at)))
