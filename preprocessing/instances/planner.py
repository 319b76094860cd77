"""Which spans of the corpus make each pretraining instance."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from heedful.preprocessing.instances.store import PartTable
from heedful.preprocessing.storage.shards import Facts

PLANS_FILE = "plans"
PLAN_TOKENS = 2**22  # of text for one planner. Another number would give other instances.
SHORT_SHARE = 0.1  # of instances aim at a random shorter length, as fine-tuning data has them
_STEERING = 0.1  # how much one random pair too many lowers the chance of the next
_PLANS_AT_ONCE = 1_024

# Token offsets into the store: A's start and end, B's start and end; then is_random_next.
Spans = tuple[int, int, int, int, bool]
SPANS_WIDTH = 5


class Share(NamedTuple):
    """What one planner makes instances of."""

    table: PartTable  # with only its own runs
    copies: int
    seed: str


def shares_of(table: PartTable, copies: int, seed: str) -> list[Share]:
    """Runs are dealt out in turn, so each planner meets all kinds of text that the corpus has.

    It keeps its own labels level, which it could not in a stretch of one-sentence documents.
    """
    hands = min(len(table.runs), -(-table.tokens // PLAN_TOKENS))
    at_once = max(1, PLAN_TOKENS // table.tokens)
    return [
        Share(
            table._replace(runs=table.runs[hand::hands]),
            min(at_once, copies - done),
            f"{seed} {done} {hand}" if done or hand else seed,
        )
        for done in range(0, copies, at_once)
        for hand in range(hands)
    ]


def write_plans(room: int, next_sentence: bool, folder: Path, share: Share) -> Facts:
    """This runs in the workers."""
    planner = Planner(share.table, room, Random(share.seed))
    parts = chain.from_iterable(share.table.runs * share.copies)
    plans, count = (planner.pairs if next_sentence else planner.singles)(parts), 0
    with (folder / PLANS_FILE).open("wb") as file:
        while batch := list(islice(plans, _PLANS_AT_ONCE)):
            file.write(np.fromiter(chain.from_iterable(batch), np.int64).tobytes())
            count += len(batch)
    return {"plans": count}


class Planner:
    """Decides which sentences make each instance. It sees sentence lengths only, never tokens."""

    def __init__(self, table: PartTable, room: int, random: Random) -> None:
        """`room` is the tokens of text in an instance."""
        # Memory views, because indexing one is much faster than indexing an array.
        self._offsets = np.memmap(table.offsets, np.int32, mode="r").data
        columns = np.memmap(table.file, np.int64, mode="r").reshape(-1, 4).T
        self._starts, self._firsts, self._documents, self._before = (x.data for x in columns)
        self._room = room
        self._random = random
        self._surplus = 0  # random pairs so far, less true ones

    def singles(self, parts: Iterable[int]) -> Iterator[Spans]:
        """Runs of whole sentences with no second segment, for masked-LM training alone."""
        offsets = self._offsets
        for start, first, end in map(self._place, parts):
            while first < end:
                limit = offsets[first] + self._target_length()
                stop = max(first + 1, bisect_right(offsets, limit, first, end + 1) - 1)
                yield start + offsets[first], start + offsets[stop], 0, 0, False
                first = stop

    def pairs(self, parts: Iterable[int]) -> Iterator[Spans]:
        offsets, random = self._offsets, self._random.random
        for part in parts:
            (start, first, end), own = self._place(part), self._sentences_of_document(part)
            while first < end:
                target = self._target_length()
                stop = bisect_left(offsets, offsets[first] + target, first + 1, end)
                # A last sentence has no next one, so its pair must be random. Steering by the
                # surplus makes up for that, and keeps the two labels level.
                is_random = first + 1 == end or random() < 0.5 - _STEERING * self._surplus
                self._surplus += 1 if is_random else -1
                middle = first + 1 + int(random() * (stop - first - 1))
                a_start, a_end = start + offsets[first], start + offsets[middle]
                if is_random:
                    b_start, b_end = self._random_run(own, target - (a_end - a_start))
                    first = middle  # the unused sentences start the next instance
                else:
                    first = max(stop, middle + 1)
                    b_start, b_end = a_end, start + offsets[first]
                yield *self._truncate(a_start, a_end, b_start, b_end), is_random

    def _place(self, part: int) -> tuple[int, int, int]:
        """Its first token, and the first and the last of its offsets."""
        first = self._firsts[part]
        return self._starts[part], first, first + self._before[part + 1] - self._before[part]

    def _sentences_of_document(self, part: int) -> range:
        documents, low, high = self._documents, part, part + 1
        if documents[part - 1] == documents[part] or documents[high] == documents[part]:
            low, high = (
                bisect_left(documents, documents[part]),
                bisect_right(documents, documents[part]),
            )
        return range(self._before[low], self._before[high])

    def _target_length(self) -> int:
        short = self._random.random() < SHORT_SHARE
        return self._random.randint(2, self._room) if short else self._room

    def _random_run(self, own: range, length: int) -> tuple[int, int]:
        """Sentences of about `length` tokens, from a random one that is not among `own` on."""
        offsets, before = self._offsets, self._before
        sentence = int(self._random.random() * (before[-1] - len(own)))
        if sentence >= own.start:
            sentence += len(own)
        other = bisect_right(before, sentence) - 1
        start, first, end = self._place(other)
        first += sentence - before[other]
        stop = bisect_left(offsets, offsets[first] + length, first + 1, end)
        return start + offsets[first], start + offsets[stop]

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
