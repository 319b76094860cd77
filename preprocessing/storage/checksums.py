"""Checksums of a file, of which a large one need be read only in part."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from heedful.preprocessing.utils.arrays import Array, ranges

# Stored sums depend on these two. A file of up to 64 MB is sampled whole.
_BLOCK_BYTES = 2**18
_BLOCKS_SAMPLED = 256
_CHECKED_BYTES = 2**14  # small, since a record's neighbours are read with it


def is_sampled_whole(path: Path) -> bool:
    return path.stat().st_size <= _BLOCK_BYTES * _BLOCKS_SAMPLED


def block_sums_of(path: Path) -> Path:
    return path.with_suffix(".sums")


def write_block_sums(path: Path) -> None:
    with path.open("rb") as file, block_sums_of(path).open("wb") as sums:
        while block := file.read(_CHECKED_BYTES):
            sums.write(xxhash.xxh3_64_digest(block))


class BlockChecker:
    """Checks each block of a mapped file against its stored sum, when it is first needed."""

    def __init__(self, content: Any, sums: Path) -> None:
        self._content = memoryview(content)
        self._sums = np.asarray(np.memmap(sums, ">u8", mode="r"))
        self._checked = np.zeros(len(self._sums), bool)

    def are_sound(self, starts: Array, stops: Array) -> bool:
        """Of these ranges of bytes."""
        first, last = starts // _CHECKED_BYTES, (stops - 1) // _CHECKED_BYTES
        blocks = ranges(first, np.maximum(0, last - first + 1))
        for block in np.unique(blocks[~self._checked[blocks]]).tolist():
            content = self._content[block * _CHECKED_BYTES : (block + 1) * _CHECKED_BYTES]
            if xxhash.xxh3_64_intdigest(content) != self._sums[block]:
                return False
            self._checked[block] = True
        return True


def checksum(path: Path, *, whole: bool) -> str:
    digest, most = xxhash.xxh3_64(), None if whole else _BLOCKS_SAMPLED
    with path.open("rb") as file:
        for block in spread(path.stat().st_size, _BLOCK_BYTES, most):
            file.seek(block.start)
            digest.update(file.read(len(block)))
    return digest.hexdigest()


def spread(size: int, block: int, most: int | None) -> Iterator[range]:
    """Blocks of `range(size)`: all, or the `most` that lie evenly from the first to the last."""
    count = -(-size // block)
    taken = min(count, most or count)
    for number in (place * (count - 1) // max(1, taken - 1) for place in range(taken)):
        yield range(number * block, min(size, (number + 1) * block))
