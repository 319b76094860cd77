"""BERT's pretraining instances: first planned as spans of the corpus, then cut out and masked."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from preprocessing.arrays import Array, offsets_of, ranges
from preprocessing.masking import Masker
from preprocessing.sentences import SentenceStore, TokenFiles
from preprocessing.split import list_column, named_field, token_field

SHORT_SHARE = 0.1  # of instances aim at a random shorter length, as fine-tuning data has them
_STEERING = 0.1  # how much one random pair too many lowers the chance of the next

# Token offsets into the store: A's start and end, B's start and end; then is_random_next.
Plan = tuple[int, int, int, int, bool]


def schema(whole_word: bool) -> pa.Schema:
    fields = [
        token_field("tokens"),
        pa.field("segment_ids", pa.list_(pa.int8())),
        named_field("is_random_next", pa.bool_(), ["IsNext", "NotNext"]),
        pa.field("masked_lm_positions", pa.list_(pa.int32())),
        token_field("masked_lm_labels"),
    ]
    return pa.schema([*fields, ("word_starts", pa.list_(pa.int8()))] if whole_word else fields)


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

    def singles(self) -> Iterator[Plan]:
        """Runs of whole sentences with no second segment, for masked-LM training alone."""
        offsets = self._offsets
        for first, end in zip(self._firsts, self._ends, strict=True):
            while first < end:
                limit = offsets[first] + self._target_length()
                stop = max(first + 1, bisect_right(offsets, limit, first, end + 1) - 1)
                yield offsets[first], offsets[stop], 0, 0, False
                first = stop

    def pairs(self) -> Iterator[Plan]:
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


class Instances(NamedTuple):
    lists: dict[str, tuple[Array, Array]]  # each list column's values and lengths
    is_random_next: Array
    token_counts: Array  # (V,) before masking
    tally: Counter[str]  # what the masks and labels came to

    @property
    def lengths(self) -> Array:
        return self.lists["tokens"][1]

    @property
    def columns(self) -> dict[str, Any]:
        lists = {name: list_column(*column) for name, column in self.lists.items()}
        return lists | {"is_random_next": self.is_random_next}


@dataclass(frozen=True, kw_only=True)
class Builder:
    """Turns plans into records: `[CLS] A [SEP] B [SEP]`, or `[CLS] A [SEP]` with no B."""

    store: TokenFiles
    start_id: int
    end_id: int
    masker: Masker
    seed: int

    def __call__(self, batch: tuple[int, Sequence[Plan]]) -> Instances:
        """Build the plans that start at a record's index. This runs in the workers."""
        first_index, plans = batch
        a_start, a_end, b_start, b_end, is_random = np.array(plans, np.int64).T
        # Each segment is cut with its neighbours in the store, which the special tokens replace.
        a_length, b_length = a_end - a_start + 2, b_end - b_start + (b_end > b_start)
        segment_lengths = np.column_stack([a_length, b_length]).ravel()
        places = ranges(np.column_stack([a_start - 1, b_start]).ravel(), segment_lengths)
        lengths = a_length + b_length
        offsets = offsets_of(lengths)
        separators = np.concatenate([offsets[:-1] + a_length, offsets[1:]]) - 1

        tokens = self.store.ids.take(places, mode="clip")
        tokens[offsets[:-1]] = self.start_id
        tokens[separators] = self.end_id
        token_counts = np.bincount(tokens, minlength=len(self.masker.is_ordinary))
        word_starts = None
        if self.masker.whole_word:
            word_starts = self.store.word_starts.take(places, mode="clip")
            word_starts[offsets[:-1]] = word_starts[separators] = 1

        indices = first_index + np.arange(len(plans))
        masked = self.masker.mask(
            tokens, lengths, word_starts, indices, seed=self.seed, pass_index=0
        )
        counts = np.diff(np.searchsorted(masked.positions, offsets))
        positions = masked.positions - np.repeat(offsets[:-1], counts)
        segment_ids = np.repeat(np.tile(np.array([0, 1], np.int8), len(plans)), segment_lengths)
        lists = {
            "tokens": (masked.tokens, lengths),
            "segment_ids": (segment_ids, lengths),
            "masked_lm_positions": (positions.astype(np.int32), counts),
            "masked_lm_labels": (masked.labels, counts),
        }
        if word_starts is not None:
            lists["word_starts"] = word_starts, lengths
        shown = masked.tokens[masked.positions]
        tally = Counter(
            instances=len(plans),
            random_pairs=int(is_random.sum()),
            targets=len(shown),
            masked=int(np.count_nonzero(shown == self.masker.mask_id)),
            unchanged=int(np.count_nonzero(shown == masked.labels)),
        )
        return Instances(lists, is_random.astype(bool), token_counts, tally)
