"""A pair that is too long for a record becomes its sentences, if those pair up."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import cast

import numpy as np

from heedful.preprocessing.cleaning.leaks import LANGUAGE_TAG, Sides
from heedful.preprocessing.instances.pairs import TAGS, PairWriter
from heedful.preprocessing.instances.sentences import split_sentences
from heedful.preprocessing.storage.corpus import VALID, Slice
from heedful.preprocessing.storage.shards import Facts
from heedful.preprocessing.storage.spool import Record
from heedful.preprocessing.utils.arrays import Array

_MOST_RATIO, _SLACK = 1.6, 5  # of two sentences' tokens, once their sides have one length


def write_in_sentences(
    write: PairWriter, languages: Sequence[str | None], folder: Path, slice_: Slice
) -> Facts:
    """Its facts count the pairs that were "split", and the records that are "gained"."""
    tally = Counter(split=0, gained=0)

    def chunks() -> Iterator[tuple[list[Record], Array]]:
        for chunk, fates in slice_.chunks():
            rows = zip(chunk, fates.tolist(), strict=True)
            parts = [_parts(write, languages, x) if fate <= VALID else [x] for x, fate in rows]
            counts = np.fromiter(map(len, parts), int)
            tally.update(split=int(np.sum(counts > 1)), gained=int(np.sum(counts - 1)))
            yield [part for each in parts for part in each], fates.repeat(counts)

    return write(folder, cast(Slice, SimpleNamespace(chunks=chunks))) | tally


def _parts(write: PairWriter, languages: Sequence[str | None], pair: Record) -> list[Record]:
    """The pair itself, unless it is too long and the writer will keep all of its sentences."""
    room = write.max_length - TAGS
    if len(pair[0].encode()) < room > len(pair[1].encode()):  # a token has a byte at least
        return [pair]
    if (whole := _lengths(write, [pair[:1], pair[1:2]])).max() <= room or not whole.all():
        return [pair]
    sources, targets = (
        list(filter(None, map(str.strip, split_sentences(text, language))))
        for text, language in zip(pair[:2], languages, strict=True)
    )
    if tag := LANGUAGE_TAG.match(pair[0]):
        sources[1:] = (f"{tag[0]} {source}" for source in sources[1:])
    if not 1 < len(sources) == len(targets):
        return [pair]
    lengths = _lengths(write, [sources, targets])
    is_even = _ratio(lengths * whole.mean() / whole) <= _MOST_RATIO
    is_kept = lengths.all() and _ratio(lengths) <= (write.max_ratio or np.inf)
    if not (is_even and is_kept and lengths.max() <= room):
        return [pair]
    return [(*texts, *pair[2:]) for texts in zip(sources, targets, strict=True)]


def _lengths(write: PairWriter, sides: Sides) -> Array:
    both = zip(write.shared, sides, strict=True)
    return np.array([shared.vocabulary.encode_flat(texts)[1] for shared, texts in both])


def _ratio(lengths: Array) -> float:
    return float(np.max((lengths.max(0) + _SLACK) / (lengths.min(0) + _SLACK)))
