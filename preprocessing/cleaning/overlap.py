"""Which texts are near-copies of each other, or stand one inside the other.

A shingle is a run of four words, hashed without case, spaces or punctuation. Two texts overlap if
the longer has three quarters of the shorter one's shingles. A shingle that many texts have is a
common phrase or a template, and is no evidence.
"""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from heedful.preprocessing.cleaning.selection import linked_groups, repeats
from heedful.preprocessing.utils.arrays import Array, offsets_of, ranges, scramble

SHARE = 0.75
ROWS_OF_A_PHRASE = 5  # so many people wrote the same few words, and none copied them

_COMPARED_CHARACTERS = 2_000_000  # of a text
_SHINGLE_WORDS = 4
_FEWEST_SHINGLES = 2  # so five words. Shorter texts recur by chance
_COMMON_TEXTS = 10, 50  # a twentieth of all, within these bounds
_CHUNK_CHARACTERS = 100_000
_BASE = 0x9E3779B97F4A7C15
_FILTER_BITS = 22
_SPACE, _PUNCTUATION, _LETTER, _UNSPACED = range(4)
_FIRST_HAN = 0x3400
_UNSPACED_SCRIPTS = (0x0E00, 0x0F00), (0x1000, 0x10A0), (0x1780, 0x1800), (0x3040, 0xA000)


class _Hashed(NamedTuple):
    wholes: Array  # (texts,)
    sizes: Array  # (texts,) the shingles of each
    shingles: Array


def is_short(text: str) -> bool:
    return not _hash([text]).sizes[0]


def overlapping(held: list[str], others: Iterable[str], keys: Array, share: float = SHARE) -> Array:
    """For each of both, the first text that overlaps link it to. `keys` are their `text_key`s.

    Each link has a held text at one end. Memory follows the held texts' words, and the number of
    the others.
    """
    distinct = ~repeats(keys)
    numbers = np.flatnonzero(distinct)
    of_held = list(_hash_all(compress(held, distinct)))
    of_others = _hash_all(compress(others, distinct[len(held) :]))
    known = np.unique(np.concatenate([chunk.shingles for chunk in of_held]))
    shift, may_be_known = np.uint64(64 - _FILTER_BITS), np.zeros(2**_FILTER_BITS, bool)
    may_be_known[known >> shift] = True
    most = np.clip(len(numbers) // 20, *_COMMON_TEXTS)

    wholes, sizes, counts = keys.copy(), np.zeros(len(keys), np.int32), np.zeros(len(known), int)
    hits, start = [], 0  # for each chunk, (2, hits): the texts, and their places in `known`
    for chunk in chain(of_held, of_others):
        texts = numbers[start : start + len(chunk.sizes)]
        start += len(texts)
        wholes[texts], sizes[texts] = np.where(chunk.wholes, chunk.wholes, keys[texts]), chunk.sizes
        likely = may_be_known[chunk.shingles >> shift]
        owners, shingles = texts.repeat(chunk.sizes)[likely], chunk.shingles[likely]
        places = np.searchsorted(known, shingles)
        found = known.take(places, mode="clip") == shingles
        pairs = _distinct_pairs(owners[found], places[found])[0]
        np.add.at(counts, pairs[1], 1)
        hits.append(pairs[:, counts[pairs[1]] <= most].astype(np.int32))

    holders, places = np.concatenate(hits[: len(of_held)], axis=1)
    holders = holders[np.argsort(places)]
    lengths = np.bincount(places, minlength=len(known))
    starts = offsets_of(lengths)
    lengths[counts > most] = 0

    def links() -> Iterator[tuple[Array, Array]]:
        for owners, places in hits:
            partners = holders[ranges(starts[places], lengths[places])]
            (one, other), shared = _distinct_pairs(owners.repeat(lengths[places]), partners)
            alike = shared >= share * np.minimum(sizes[one], sizes[other])
            yield one[alike], other[alike]

    return linked_groups([keys, wholes], links())


def _distinct_pairs(firsts: Array, seconds: Array) -> tuple[Array, Array]:
    """As (2, pairs), and how often each occurs."""
    packed, counts = np.unique(firsts.astype(np.int64) << 32 | seconds, return_counts=True)
    return np.stack([packed >> 32, packed & 0xFFFFFFFF]), counts


def _hash_all(texts: Iterable[str]) -> Iterator[_Hashed]:
    chunk, characters = [], 0
    for text in texts:
        chunk.append(text)
        characters += len(text) + 1
        if characters >= _CHUNK_CHARACTERS:
            yield _hash(chunk)
            chunk, characters = [], 0
    yield _hash(chunk)


def _hash(texts: list[str]) -> _Hashed:
    run = _Run(texts)
    # With no spaces to go by, about every other character opens a word, wherever it stands.
    words, bounds = run.words(run.codes[1:] & 1 == 0), run.bounds
    firsts = np.searchsorted(words, bounds)
    sizes = np.diff(firsts) - _SHINGLE_WORDS + 1
    sizes[sizes < _FEWEST_SHINGLES] = 0
    at = ranges(firsts[:-1], sizes)
    ends = np.append(words, bounds[-1])[at + _SHINGLE_WORDS]
    shingles = run.between(words[at], np.minimum(ends, bounds[1:].repeat(sizes)))
    return _Hashed(run.between(bounds[:-1], bounds[1:]), sizes, scramble(shingles))


def stems_of(texts: Sequence[str], letters: int) -> tuple[Array, Array]:
    """A hash of the first letters of each word, and the number of its text."""
    run = _Run(texts)
    # A Chinese character is a word. Thai and kana get runs of about two.
    words = run.words((run.codes[1:] & 1 == 0) | (run.codes[1:] >= _FIRST_HAN), at_marks=True)
    stems = run.between(words, np.minimum(words + letters, np.append(words[1:], len(run.codes))))
    return scramble(stems), np.searchsorted(run.bounds, words) - 1


class _Run:
    """Texts end to end. A hash is a polynomial in the letters, and so follows from two sums."""

    def __init__(self, texts: Sequence[str]) -> None:
        texts = [unicodedata.normalize("NFKC", x[:_COMPARED_CHARACTERS]).casefold() for x in texts]
        joined = " ".join(["", *texts]).encode("utf-32-le", "surrogatepass")
        self.codes = np.frombuffer(joined, np.uint32)
        self.bounds = offsets_of(np.fromiter(map(len, texts), int, len(texts)) + 1)
        self._kinds = _kinds().take(self.codes, mode="clip")
        is_letter = self._kinds >= _LETTER
        letters, self._letters_before = self.codes[is_letter], offsets_of(is_letter)
        powers, self._inverses = _powers(len(letters).bit_length())
        self._sums = np.zeros(len(letters) + 1, np.uint64)
        np.cumsum(letters * powers[: len(letters)], out=self._sums[1:])

    def words(self, opens_unspaced: Array, at_marks: bool = False) -> Array:
        """Where they start. `at_marks` parts them at punctuation too, which is then no word."""
        is_gap = self._kinds <= (_PUNCTUATION if at_marks else _SPACE)
        opens = np.where(self._kinds[1:] == _UNSPACED, opens_unspaced, is_gap[:-1] & ~is_gap[1:])
        return 1 + np.flatnonzero(opens)

    def between(self, starts: Array, ends: Array) -> Array:
        starts, ends = self._letters_before[starts], self._letters_before[ends]
        return np.asarray((self._sums[ends] - self._sums[starts]) * self._inverses[starts])


@cache
def _powers(bits: int) -> list[Array]:
    """Of the base and of its inverse, modulo 2 ** 64."""
    return [np.full(2**bits, pow(_BASE, sign, 2**64), np.uint64).cumprod() for sign in (1, -1)]


@cache
def _kinds() -> Array:
    """Of the first 65,536 characters. Symbols and all later ones count as letters."""
    by_category = {"Z": _SPACE, "P": _PUNCTUATION, "Cc": _SPACE, "Cf": _PUNCTUATION}
    categories = (unicodedata.category(chr(code)) for code in range(2**16))
    kinds = np.array([by_category.get(x, by_category.get(x[0], _LETTER)) for x in categories], "u1")
    for start, end in _UNSPACED_SCRIPTS:
        kinds[start:end][kinds[start:end] == _LETTER] = _UNSPACED
    return kinds
