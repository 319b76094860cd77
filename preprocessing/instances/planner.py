"""Which spans of the corpus make each pretraining instance."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from random import Random

import numpy as np

from heedful.preprocessing.instances.sentences import SentenceStore
from heedful.preprocessing.utils.arrays import Array, offsets_of

SHORT_SHARE = 0.1  # of instances aim at a random shorter length, as fine-tuning data has them
_STEERING = 0.1  # how much one random pair too many lowers the chance of the next

# Token offsets into the store: A's start and end, B's start and end; then is_random_next.
Spans = tuple[int, int, int, int, bool]


class Planner:
    """Decides which sentences make each instance. It sees sentence lengths only, never tokens."""

    def __init__(self, store: SentenceStore, parts: Array, room: int, random: Random) -> None:
        """`parts` are those of one split, and `room` is the tokens of text in an instance."""
        part_offsets = np.asarray(store.part_offsets)
        # Memory views, because indexing one is much faster than indexing an array.
        self._offsets = store.sentence_offsets.data
        self._firsts = part_offsets[parts].data
        self._ends = part_offsets[parts + 1].data
        self._documents = np.asarray(store.part_documents)[parts].data
        self._sentences_before = offsets_of(part_offsets[parts + 1] - part_offsets[parts]).data
        self._room = room
        self._random = random
        self._surplus = 0  # random pairs so far, less true ones

    def singles(self) -> Iterator[Spans]:
        """Runs of whole sentences with no second segment, for masked-LM training alone."""
        offsets = self._offsets
        for first, end in zip(self._firsts, self._ends, strict=True):
            while first < end:
                limit = offsets[first] + self._target_length()
                stop = max(first + 1, bisect_right(offsets, limit, first, end + 1) - 1)
                yield offsets[first], offsets[stop], 0, 0, False
                first = stop

    def pairs(self) -> Iterator[Spans]:
        offsets, random = self._offsets, self._random.random
        for part, (first, end) in enumerate(zip(self._firsts, self._ends, strict=True)):
            while first < end:
                target = self._target_length()
                stop = bisect_left(offsets, offsets[first] + target, first + 1, end)
                # A last sentence has no next one, so its pair must be random. Steering by the
                # surplus makes up for that, and keeps the two labels level.
                is_random = first + 1 == end or random() < 0.5 - _STEERING * self._surplus
                self._surplus += 1 if is_random else -1
                middle = first + 1 + int(random() * (stop - first - 1))
                a_start, a_end = offsets[first], offsets[middle]
                if is_random:
                    b_start, b_end = self._random_run(part, target - (a_end - a_start))
                    first = middle  # the unused sentences start the next instance
                else:
                    first = max(stop, middle + 1)
                    b_start, b_end = a_end, offsets[first]
                yield *self._truncate(a_start, a_end, b_start, b_end), is_random

    def _target_length(self) -> int:
        short = self._random.random() < SHORT_SHARE
        return self._random.randint(2, self._room) if short else self._room

    def _random_run(self, part: int, length: int) -> tuple[int, int]:
        """Sentences of about `length` tokens, from a random sentence of another document on."""
        documents, before = self._documents, self._sentences_before
        own_start = before[bisect_left(documents, documents[part], 0, part)]
        own_count = before[bisect_right(documents, documents[part], part)] - own_start
        sentence = int(self._random.random() * (before[-1] - own_count))
        if sentence >= own_start:
            sentence += own_count
        other = bisect_right(before, sentence) - 1
        first = self._firsts[other] + sentence - before[other]
        start = self._offsets[first]
        stop = bisect_left(self._offsets, start + length, first + 1, self._ends[other])
        return start, self._offsets[stop]

    def _truncate(
        self, a_start: int, a_end: int, b_start: int, b_end: int
    ) -> tuple[int, int, int, int]:
        """Take tokens off the longer side until the pair fits, each from a random end."""
        a, b, room = a_end - a_start, b_end - b_start, self._room
        if a + b <= room:
            return a_start, a_end, b_start, b_end
        a_kept = min(a, max(room - b, (room + 1) // 2))
        b_kept = room - a_kept
        a_start += self._random.getrandbits(a - a_kept).bit_count()  # heads in so many tosses
        b_start += self._random.getrandbits(b - b_kept).bit_count()
        return a_start, a_start + a_kept, b_start, b_start + b_kept
