"""Dividing large plain files into stretches of lines, which workers read each on their own."""

import codecs
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.documents import DocumentReader
from heedful.preprocessing.readers.files import open_bytes
from heedful.preprocessing.readers.lines import Stretch
from heedful.preprocessing.readers.pairs import PairReader

# A document of up to so many bytes is never divided, so its copies are found wherever they stand.
_LONGEST_UNDIVIDED = 16_000_000
_BYTES_AT_ONCE = 2**18
# The encodings in which the byte 10 is always a line feed, and a line needs no earlier one.
_BY_LINE = ("utf-8", "ascii", "iso8859", "cp125", "gb", "big5", "euc", "shift_jis", "koi8")

Reader = DocumentReader | PairReader


class Survey(NamedTuple):
    """Of a block of a file's bytes."""

    start: int
    stop: int
    line_feeds: int
    opening: int | None  # a stretch may start after so many of them


def survey(reader: Reader, files: Sequence[Path], block: int, blocks: int) -> list[Survey]:
    """Of that block of each file. Nothing, if the files can only be read from their start."""
    try:
        if not all(_is_plain(file, reader.encoding) for file in files):
            return []
        if not reader.has_lines(files):
            return []
    except InputError:  # reading will tell it, after the faults of earlier files
        return []
    return [_survey(reader, file, block, blocks) for file in files]


def divide(surveys: Sequence[Sequence[Survey]]) -> list[tuple[Stretch, ...]]:
    """About a stretch for each of the blocks' surveys, with the same lines of each file."""
    sides = list(zip(*surveys, strict=True))
    before = [[0, *accumulate(block.line_feeds for block in side)] for side in sides]
    in_all = min(counts[-1] for counts in before)  # so the last stretch finds any lines too many
    cuts, undivided = {0: False}, 0  # by the line feeds before each: whether a document is open
    for block, feeds in zip(sides[0][1:], before[0][1:], strict=False):
        undivided = undivided + block.stop - block.start if block.opening is None else 0
        if block.opening is not None:
            cuts[feeds + block.opening] = False
        elif undivided > _LONGEST_UNDIVIDED and block.line_feeds > 3:
            cuts[feeds + 3] = True  # the second line is the first that is known to end no document

    def stretch(side: int, start: int, stop: int | None) -> Stretch:
        block = max(0, bisect_left(before[side], start) - 1)
        skip = start - before[side][block]
        return Stretch(sides[side][block].start, skip, start + 1, stop, cuts[start])

    starts = [0, *(cut for cut in cuts if 0 < cut < in_all)]
    return [
        tuple(stretch(side, start, stop or None) for side in range(len(sides)))
        for start, stop in pairwise([*starts, 0])
    ]


def _is_plain(path: Path, encoding: str | None) -> bool:
    try:
        by_line = codecs.lookup(encoding or "utf-8").name.startswith(_BY_LINE)
    except LookupError:
        return False
    with open_bytes(path) as file:
        return by_line and file.seekable()


def _survey(reader: Reader, path: Path, block: int, blocks: int) -> Survey:
    size = path.stat().st_size
    start, stop = size * block // blocks, size * (block + 1) // blocks
    with open_bytes(path) as file:
        file.seek(start)
        sizes = (min(_BYTES_AT_ONCE, stop - at) for at in range(start, stop, _BYTES_AT_ONCE))
        feeds = sum(file.read(each).count(b"\n") for each in sizes)
    try:  # numbered so that line n follows the block's nth line feed
        opening = reader.first_opening(path, Stretch(start, 1, 1, feeds)) if feeds else None
    except InputError:  # reading will tell it, with the line's true number
        opening = None
    return Survey(start, stop, feeds, opening)
