"""Which records each step trains on: a pure function of (seed, step)."""

import numpy as np

from heedful.pipeline.ops.packed import Ints, starts_of

BLOCK_RECORDS = 1 << 16  # shuffled at a time, so memory does not grow with the corpus


class BatchPlan:
    """Each epoch lays all records end to end in a new order, and cuts that run into equal steps.

    A block takes every n-th record of the corpus, so it is a fair sample even of a sorted file.
    """

    def __init__(self, lengths: Ints, batch_tokens: int, seed: int) -> None:
        self.lengths, self.seed = lengths, seed
        self.blocks = -(-len(lengths) // BLOCK_RECORDS)
        whole = len(lengths) // self.blocks * self.blocks
        self.block_tokens = lengths[:whole].reshape(-1, self.blocks).sum(0, dtype=np.int64)
        self.block_tokens[: len(lengths) - whole] += lengths[whole:]
        self.tokens = int(self.block_tokens.sum())
        self.steps_per_epoch = -(-self.tokens // batch_tokens)
        self._latest: tuple[tuple[int, int], Ints, Ints] | None = None

    def records(self, step: int) -> Ints:
        """The records that begin within the step's share of the epoch's tokens."""
        epoch, place = divmod(step, self.steps_per_epoch)
        bounds = np.array([n * self.tokens // self.steps_per_epoch for n in (place, place + 1)])
        order = np.random.default_rng([self.seed, epoch]).permutation(self.blocks)
        block_starts = starts_of(self.block_tokens[order])
        first, last = np.searchsorted(block_starts, bounds - [0, 1], side="right") - 1
        parts = []
        for position in range(first, last + 1):
            records, starts = self._shuffled(epoch, int(order[position]))
            parts.append(records[slice(*np.searchsorted(starts, bounds - block_starts[position]))])
        return np.concatenate(parts)

    def _shuffled(self, epoch: int, block: int) -> tuple[Ints, Ints]:
        """A block's records in this epoch's order, and the token at which each begins."""
        if self._latest is None or self._latest[0] != (epoch, block):
            records = np.arange(block, len(self.lengths), self.blocks)
            np.random.default_rng([self.seed, epoch, block, 1]).shuffle(records)
            starts = starts_of(self.lengths[records].astype(np.int64))
            self._latest = (epoch, block), records, starts
        return self._latest[1:]


def slice_of(records: Ints, lengths: Ints, index: int, slices: int) -> Ints:
    """One of `slices` runs of the records, all with about as many tokens. It may be empty."""
    tokens = lengths[records].astype(np.int64)
    middles = 2 * starts_of(tokens) + tokens
    return records[np.flatnonzero(middles * slices // max(1, 2 * tokens.sum()) == index)]
