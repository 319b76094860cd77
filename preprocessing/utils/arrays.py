"""Small numpy tools for rows of unequal length, held as flat values and a length for each row."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_BLOCK = 2**14


def blocks_of(size: int) -> Iterator[slice]:
    """Slices of a long array, whose temporary arrays fit the processor's cache."""
    return (slice(start, min(size, start + _BLOCK)) for start in range(0, size, _BLOCK))


def index_type(size: int) -> type[np.signedinteger[Any]]:
    return np.int32 if size < 2**31 else np.int64


def offsets_of(lengths: Array) -> Array:
    """Where each row starts, and then where the last one ends: (N,) to (N + 1,)."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Array, lengths: Array) -> Array:
    """arange(start, start + length) of every row, joined."""
    offsets = offsets_of(lengths)
    indices: Array = np.repeat(starts - offsets[:-1], lengths)
    indices += np.arange(offsets[-1])
    return indices


def row_sums(values: Array, lengths: Array) -> Array:
    """The sum of each row, which is 0 for an empty one."""
    return np.diff(offsets_of(values)[offsets_of(lengths)])


def spread(chosen: Array, within: Array) -> Array:
    """True at some of the places where `within` is. `chosen` indexes those among themselves."""
    inner, found = np.zeros(np.count_nonzero(within), bool), np.zeros_like(within)
    inner[chosen] = True
    found[within] = inner
    return found


def scramble(values: Array) -> Array:
    """Hash uint64 values one to one, with the SplitMix64 finaliser."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values ^= values >> np.uint64(30)
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


def random_bits(counters: Array, *seeds: int) -> Array:
    """64 random bits for each counter: a pure function of that counter and the seeds."""
    key = np.zeros(1, np.uint64)
    for seed in seeds:
        key = scramble(key ^ np.uint64(seed % 2**64))
    return scramble(counters.astype(np.uint64) ^ key)
