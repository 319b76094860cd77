"""How well the words of a pair explain each other, by a model of the corpus itself.

It is IBM model 1 in both directions at once, over the first letters of words. A link counts as far
as both directions agree on it (Liang et al., 2006). Shapes: B pairs, with E distinct words in the
source and F in the target. B is last, where NumPy is fast. Word 0 is padding.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from heedful.preprocessing.cleaning.leaks import LANGUAGE_TAG
from heedful.preprocessing.cleaning.overlap import stems_of
from heedful.preprocessing.utils.arrays import Array, offsets_of

Pairs = Sequence[Sequence[str]]  # each starts with its source and its target

_LONGEST = 600  # bytes of a side that are read, since the work grows with their square
_STEM_LETTERS, _WORD_BITS, _CHUNK, _BATCH, _ROUNDS = 5, 20, 1_000, 256, 3
_UNLINKED = 0.03  # the chance that a well-known word has no partner
_HALF_KNOWN = 8  # occurrences, at which that chance is a half
_WEAKEST_LINK = 0.01  # that is kept
_FOREIGN_ODDS = 1.5  # for each word, as a logarithm, of being from the other side
_STRANGE_WORDS, _COMMON = 6, 0.004  # so many words mostly have one with that share of the text


class Batch(NamedTuple):
    rows: Array  # (B,)
    sides: tuple[Array, Array]  # (E, B) and (F, B)
    is_tagged: Array  # (B,) with a language, and so free to be in any

    def links(self) -> tuple[Array, Array]:
        """The distinct ones as sorted keys, and (E, F, B) where each is among those."""
        keys = self.sides[0][:, None].astype(np.int64) << _WORD_BITS | self.sides[1]
        distinct, places = np.unique(keys, return_inverse=True)
        return distinct, places.reshape(keys.shape).astype(np.int32)


def costs_of(pairs: Pairs) -> Array:
    """What the work and the memory for each are proportional to."""
    return np.asarray(_bytes_of(pairs).clip(0, _LONGEST).prod(0))


def _bytes_of(pairs: Pairs) -> Array:
    return np.array([np.fromiter((len(x[side].encode()) for x in pairs), int) for side in (0, 1)])


def batches_of(pairs: Pairs) -> Iterator[Batch]:
    """Each has pairs of about one length. Both sides of a long pair are cut by the same share."""
    shares = _LONGEST / _bytes_of(pairs).max(0)
    is_tagged = np.array([bool(LANGUAGE_TAG.match(pair[0])) for pair in pairs])
    sides = []
    for side in 0, 1:
        texts = [pair[side] for pair in pairs]
        for at in np.flatnonzero(shares < 1).tolist():
            texts[at] = texts[at][: round(shares[at] * len(texts[at]))]
        found = [np.array([len(pairs) << _WORD_BITS])]  # padding, after the last text
        for start in range(0, len(texts), _CHUNK):
            stems, owners = stems_of(texts[start : start + _CHUNK], _STEM_LETTERS)
            words = np.maximum(1, stems >> np.uint64(64 - _WORD_BITS)).astype(np.int64)
            found.append((start + owners) << _WORD_BITS | words)
        owners, words = np.divmod(_distinct(found), 2**_WORD_BITS)
        sides.append((words, np.bincount(owners)[:-1], offsets_of(np.bincount(owners))))
    order = np.lexsort([sizes for _, sizes, _ in sides])
    for start in range(0, len(pairs), _BATCH):
        rows, padded = order[start : start + _BATCH], []
        for words, sizes, offsets in sides:
            places = offsets[rows] + np.arange(max(1, sizes[rows].max()))[:, None]
            padded.append(words[np.where(places < offsets[rows + 1], places, -1)])
        yield Batch(rows, (padded[0], padded[1]), is_tagged[rows])


class Aligner(NamedTuple):
    counts: Array  # (2, words) the texts that have each, by side; at 0, the words of a side
    keys: Array  # (links,) sorted
    links: Array  # (links,) how often each is expected

    @classmethod
    def trained(cls, pairs: Pairs) -> tuple["Aligner", Array]:
        """With the `verdicts` of these pairs, each as if it had not been among them."""
        batches, counts = list(batches_of(pairs)), np.zeros((2, 2**_WORD_BITS), np.float32)
        for side in 0, 1:
            words = np.concatenate([batch.sides[side].ravel() for batch in batches])
            counts[side] = np.bincount(words, minlength=2**_WORD_BITS)
        counts[:, 0] = counts[:, 1:].sum() / 2
        found = [batch.links() for batch in batches]
        keys = _distinct([its for its, _ in found])
        for its, at in found:
            at[:] = np.searchsorted(keys, its)[at]
        model = cls(counts, keys, np.ones(len(keys), np.float32))
        for _ in range(_ROUNDS):
            earlier, model = model, cls(counts, keys, np.zeros_like(model.links))
            for batch, (_, at) in zip(batches, found, strict=True):
                np.add.at(model.links, at.ravel(), earlier._expected(batch, at).ravel())
        verdicts = np.zeros((len(pairs), 2))
        for batch, (_, at) in zip(batches, found, strict=True):
            others = model.links.take(at) - earlier._expected(batch, at)
            verdicts[batch.rows] = model._verdicts(batch, others.clip(0), own=1)
        kept = model.links >= min(_WEAKEST_LINK, model.links.max())
        return cls(counts, keys[kept], model.links[kept]), verdicts

    def verdicts(self, pairs: Pairs) -> Array:
        """(pairs, 2) a score, and 1 where a side is in the other side's language or in a third.

        The score is the log odds of a translation, over the root of the number of words.
        """
        verdicts = np.zeros((len(pairs), 2))
        for batch in batches_of(pairs):
            keys, places = batch.links()
            at = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
            links = self.links[at] * (self.keys[at] == keys)
            verdicts[batch.rows] = self._verdicts(batch, links.take(places), own=0)
        return verdicts

    def _expected(self, batch: Batch, at: Array) -> Array:
        """(E, F, B) the geometric mean of each link's probabilities in the two directions."""
        source, target = ((x > 0) / (self.counts[n][x] + 1) for n, x in enumerate(batch.sides))
        ratios: Array = self.links.take(at) * source[:, None] * (target * self.counts[0, 0])
        rows, columns = 1 + ratios.sum(1), 1 + ratios.sum(0)  # the 1 is for no partner
        ratios /= np.sqrt(rows)[:, None]
        ratios /= np.sqrt(columns)
        return ratios

    def _verdicts(self, batch: Batch, links: Array, own: int) -> Array:
        """`own` is how often the counts hold each of these pairs."""
        sides = batch.sides
        links = links + (sides[0][:, None] == sides[1])  # names and numbers
        counts = [(x > 0) * (self.counts[n][x] - own) for n, x in enumerate(sides)]
        weights = [(x > 0) / (counts[n] + 1) for n, x in enumerate(sides)]
        sizes = [np.maximum(1, np.count_nonzero(x, axis=0)) for x in sides]
        total, (is_foreign, is_strange) = (
            np.zeros(len(batch.rows)),
            np.zeros((2, len(batch.rows)), bool),
        )
        for side, over_the_other in (0, "efb,fb->eb"), (1, "efb,eb->fb"):
            # A word's probability given the other side, over its plain one. A rare word there may
            # mean anything, but a text in the right language has few of those.
            ratios = np.einsum(over_the_other, links, weights[1 - side]) * weights[side]
            ratios = ratios * self.counts[0, 0] + np.minimum(2, weights[1 - side].sum(0))
            is_linked = (1 - _UNLINKED) * counts[side] / (counts[side] + _HALF_KNOWN)
            total += np.log1p(is_linked * (ratios / sizes[1 - side] - 1)).sum(0)
            elsewhere = (sides[side] > 0) * self.counts[1 - side][sides[side]]
            odds = np.log((elsewhere + 3) / (counts[side] + 3)).sum(0)
            is_foreign |= odds > _FOREIGN_ODDS * np.maximum(4, sizes[side])
            has_common_word = counts[side].max(0) > _COMMON * self.counts[0, 0]
            is_strange |= ~has_common_word & (sizes[side] >= _STRANGE_WORDS)
        is_foreign = (is_foreign | (is_strange & (total < 0))) & ~batch.is_tagged
        return np.column_stack([total / np.sqrt(sum(sizes)), is_foreign])


def _distinct(parts: list[Array]) -> Array:
    values = np.concatenate(parts)
    values.sort()  # several times faster than np.unique
    return np.asarray(values[np.append(True, values[1:] != values[:-1])])
