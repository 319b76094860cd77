"""Choosing BERT's targets. A record's masks are a pure function of (seed, epoch, record index)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.utils.arrays import (
    Array,
    offsets_of,
    random_bits,
    ranges,
    row_sums,
    scramble,
)

MASK_SHARE = 0.8  # of the targets; the rest are random tokens and unchanged ones
RANDOM_SHARE = 0.1

# One uint64 sorts the candidates of a whole batch: the row, then random bits, then the position.
_POSITION_BITS = 16
_ROW_SHIFT = 40


class Masked(NamedTuple):
    tokens: Array  # (T,) all records, after masking
    lengths: Array  # (B,)
    positions: Array  # (M,) ascending indices into `tokens`
    labels: Array  # (M,) the tokens that stood there


@dataclass(frozen=True, kw_only=True)
class Masker:
    share: float
    whole_word: bool
    mask_id: int
    unk_id: int
    is_ordinary: Array  # (V,) bool: may be a target
    ordinary_ids: Array  # the ids that may replace one

    @classmethod
    def of(cls, folder: PreparedFolder) -> "Masker":
        settings = folder.settings
        return cls.create(folder.vocabulary, settings["mask_share"], settings["whole_word"])

    @classmethod
    def create(cls, vocabulary: Vocabulary, share: float, whole_word: bool) -> "Masker":
        is_ordinary = np.ones(len(vocabulary), bool)
        is_ordinary[vocabulary.special_ids] = False
        is_ordinary[vocabulary.marker_ids] = False
        return cls(
            share=share,
            whole_word=whole_word,
            mask_id=vocabulary.mask_id,
            unk_id=vocabulary.unk_id,
            is_ordinary=is_ordinary,
            ordinary_ids=np.flatnonzero(is_ordinary).astype(np.int32),
        )

    def stored(self, split: Split, indices: np.ndarray) -> Masked:
        """The masks that `prepare` wrote."""
        tokens, lengths = split.ragged("tokens", indices)
        positions, counts = split.ragged("masked_lm_positions", indices)
        labels, _ = split.ragged("masked_lm_labels", indices)
        return Masked(
            tokens, lengths, positions + np.repeat(offsets_of(lengths)[:-1], counts), labels
        )

    def unmasked(self, split: Split, indices: np.ndarray) -> tuple[Array, Array]:
        """The tokens as they were before `prepare` masked them, and the records' lengths."""
        tokens, lengths, positions, labels = self.stored(split, indices)
        tokens[positions] = labels
        return tokens, lengths

    def draw(self, split: Split, indices: np.ndarray, *, seed: int, epoch: int) -> Masked:
        """Fresh masks. Epoch 0 with the folder's own seed gives the stored ones."""
        tokens, lengths = self.unmasked(split, indices)
        word_starts = split.ragged("word_starts", indices)[0] if self.whole_word else None
        return self.mask(tokens, lengths, word_starts, indices, seed=seed, epoch=epoch)

    def mask(
        self,
        tokens: Array,
        lengths: Array,
        word_starts: Array | None,
        indices: Array,
        *,
        seed: int,
        epoch: int,
    ) -> Masked:
        """Mask the flat `tokens` of the records `indices`, in place."""
        row_starts = offsets_of(lengths)[:-1]
        row_bits = random_bits(np.asarray(indices), seed, epoch)
        eligible, eligible_counts = self._eligible(tokens, lengths, row_starts)
        # Rounding at random keeps the share right for short records too.
        budgets = np.floor(self.share * eligible_counts + _uniform(row_bits)).astype(np.int64)
        budgets = np.clip(budgets, 1, eligible_counts)

        if word_starts is None:
            candidates = _shuffle_rows(eligible, eligible_counts, row_starts, row_bits)
            positions = candidates[ranges(offsets_of(eligible_counts)[:-1], budgets)]
        else:
            positions = _choose_words(eligible, word_starts, lengths, row_bits, budgets)
        positions.sort()

        rows = np.searchsorted(row_starts, positions, side="right") - 1
        bits = scramble(~row_bits[rows] + (positions - row_starts[rows]).astype(np.uint64))
        action = _uniform(bits)
        random_ids = self.ordinary_ids[scramble(bits) % np.uint64(len(self.ordinary_ids))]
        labels = tokens[positions]
        tokens[positions] = np.select(
            [action < MASK_SHARE, action < MASK_SHARE + RANDOM_SHARE],
            [self.mask_id, random_ids],
            labels,
        )
        return Masked(tokens, lengths, positions, labels)

    def _eligible(self, tokens: Array, lengths: Array, row_starts: Array) -> tuple[Array, Array]:
        """Which tokens may be targets, and how many of them each record has."""
        eligible = self.is_ordinary[tokens]
        counts = np.add.reduceat(eligible, row_starts, dtype=np.int64)
        if not counts.all():  # a record of nothing but [UNK] still needs a target
            eligible |= np.repeat(counts == 0, lengths) & (tokens == self.unk_id)
            counts = row_sums(eligible, lengths)
        return eligible, counts


def _uniform(bits: Array) -> Array:
    return (bits >> np.uint64(11)) * 2.0**-53


def _shuffle_rows(chosen: Array, counts: Array, row_starts: Array, row_bits: Array) -> Array:
    """The flat indices at which `chosen` is true, in random order within each row."""
    starts = np.repeat(row_starts, counts)
    positions = (np.flatnonzero(chosen) - starts).view(np.uint64)
    keys = scramble(np.repeat(row_bits, counts) + positions)
    keys >>= np.uint64(64 - _ROW_SHIFT + _POSITION_BITS)
    keys <<= np.uint64(_POSITION_BITS)
    keys |= positions
    keys |= np.repeat(np.arange(len(counts), dtype=np.uint64) << np.uint64(_ROW_SHIFT), counts)
    keys.sort()
    keys &= np.uint64(2**_POSITION_BITS - 1)
    starts += keys.view(np.int64)
    return starts


def _choose_words(
    eligible: Array, word_starts: Array, lengths: Array, row_bits: Array, budgets: Array
) -> Array:
    """The positions of whole words, taken in random order until each row's budget is met."""
    opens = eligible & ((word_starts != 0) | ~np.roll(eligible, 1))  # no word spans a [SEP]
    bounds = np.append(np.flatnonzero(opens | ~eligible), len(eligible))
    counts = row_sums(opens, lengths)
    firsts = _shuffle_rows(opens, counts, offsets_of(lengths)[:-1], row_bits)
    sizes = bounds[np.searchsorted(bounds, firsts) + 1] - firsts
    totals = offsets_of(sizes)
    before = totals[:-1] - np.repeat(totals[offsets_of(counts)[:-1]], counts)
    # A word is taken if half of it fits, with a coin for exactly half: budgets are met on average.
    limits = 2 * budgets - (row_bits & np.uint64(1)).astype(np.int64)
    taken = (before == 0) | (2 * before + sizes <= np.repeat(limits, counts))
    return ranges(firsts[taken], sizes[taken])
