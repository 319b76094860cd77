"""Checksums of a file, of which a large one need be read only in part."""

from collections.abc import Iterator
from pathlib import Path

import xxhash

# Stored sums depend on these two. A file of up to 64 MB is sampled whole.
_BLOCK_BYTES = 2**18
_BLOCKS_SAMPLED = 256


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
