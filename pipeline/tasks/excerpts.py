"""Excerpts of long texts, on which a classifier starts, and which grow as the run goes on.

From whole texts alone, a few hundred labels do not show it the one sentence that decides. Counts
of words do, so an excerpt lies where a text's words tell most about the classes, of whichever.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heedful.pipeline.ops.packed import Ints, Packed
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.utils.arrays import Array

LONG_TEXT = 128  # tokens
SHORTEST = 24  # tokens in the first excerpts
PHRASE = 16  # tokens whose evidence adds up
COUNTED_TOKENS = 8_000_000
CHANCE = 11  # the G statistic that one word in a thousand reaches without cause


def has_long_texts(data: PreparedFolder) -> bool:
    """Of which each has one class. A folder that cuts its texts has none."""
    is_suited = data.settings.get("windows") and data.settings["text_pair"] is None
    return bool(is_suited and data.info["labels"] and np.median(data.train.lengths) > LONG_TEXT)


@dataclass
class Excerpts:
    data: PreparedFolder
    seed: int
    share: float  # of the run

    def length_at(self, progress: float) -> int | None:
        """It grows by a constant factor, up to one window. None is the whole text."""
        if progress >= self.share:
            return None
        longest = self._longest
        return int(min(longest, SHORTEST * (longest / SHORTEST) ** (progress / self.share)))

    def of(self, indices: Ints, length: int, epoch: int) -> Packed:
        template, excerpts = self.data.vocabulary.template, []
        room = length - template.overhead(1)
        for index, record in zip(indices, self._records(indices), strict=True):
            words = record[~np.isin(record, template.frame([]))]
            random = np.random.default_rng([self.seed, epoch, index])
            start = 0
            if len(words) > room:
                evidence = np.convolve(self._evidence[words], np.ones(min(PHRASE, room)), "valid")
                phrase = random.choice(np.flatnonzero(evidence == evidence.max()))
                start = phrase - random.integers(max(0, room - PHRASE) + 1)
                start = np.clip(start, 0, len(words) - room)
            excerpts.append(template.frame(words[start : start + room].tolist()))
        return Packed.from_lists(excerpts)

    def _records(self, indices: Ints) -> list[Ints]:
        tokens, lengths = self.data.train.ragged("tokens", indices)
        return np.split(tokens, np.cumsum(lengths)[:-1])

    @cached_property
    def _longest(self) -> float:
        return float(min(self.data.settings["max_length"], np.median(self.data.train.lengths)))

    @cached_property
    def _evidence(self) -> Array:
        """(V,) by how much more than chance each word's texts favour or avoid some class."""
        lengths, size = self.data.train.lengths, len(self.data.vocabulary)
        sample = np.arange(0, len(lengths), 1 + int(lengths.sum(dtype=np.int64)) // COUNTED_TOKENS)
        labels = np.array(self.data.train.values("label", sample), np.int64)
        found = zip(labels, self._records(sample), strict=True)
        keys = np.concatenate([label * size + np.unique(record) for label, record in found])
        pairs, together = np.unique(keys, return_counts=True)
        classes, words = np.divmod(pairs, size)
        texts = np.bincount(words, together)[words]
        expected = texts * np.bincount(labels)[classes] / len(labels)
        g = 2 * (_surprise(together, expected) + _surprise(texts - together, texts - expected))
        evidence = np.zeros(size)  # in whole numbers, so that ties are exact
        np.maximum.at(evidence, words, np.round(g) - CHANCE)
        return evidence


def _surprise(observed: Array, expected: Array) -> Array:
    """O log(O / E), which is 0 where O is."""
    return np.asarray(observed * np.log(np.maximum(observed, 1) / np.maximum(expected, 1e-9)))
