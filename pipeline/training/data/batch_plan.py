"""Which records each step trains on: a pure function of (seed, step)."""

from collections.abc import Iterator

import numpy as np

from heedful.pipeline.ops.packed import Ints, starts_of

BLOCK_RECORDS = 1 << 16  # shuffled at a time, so memory does not grow with the corpus


class BatchPlan:
    """Each epoch lays all records end to end in a new order, and cuts that line into equal steps.

    A block takes every n-th record of the corpus, so it is a fair sample even of a sorted file.
    """

    in_runs = False  # whether a rank is to read its own runs of records, and nothing else

    def __init__(self, lengths: Ints, batch_tokens: int, seed: int) -> None:
        self.lengths, self.seed = lengths, seed
        self._part_tokens = self._divided()
        self.tokens = int(self._part_tokens.sum())  # in an epoch
        self.steps_per_epoch = -(-self.tokens // batch_tokens)
        self._latest: tuple[tuple[int, int], Ints, Ints] | None = None

    def records(self, step: int) -> Ints:
        """The records that begin within the step's share of the epoch's tokens."""
        return np.concatenate([records for _, records in self.between(*self.span(step))])

    def epoch(self, step: int) -> int:
        """For what is drawn anew each time that a record is met."""
        return step // self.steps_per_epoch

    def runs_due(self, step: int, rank: int, ranks: int) -> set[range]:
        """The runs of records that a rank should have read by this step, and still needs."""
        return self.runs_between(*self.span(step), rank, ranks)

    def span(self, step: int) -> tuple[int, int]:
        """The step's first token and the next step's, counted on through all epochs."""
        first, end = (n * self.tokens // self.steps_per_epoch for n in (step, step + 1))
        return first, end

    def between(self, first: int, end: int) -> Iterator[tuple[int, Ints]]:
        """For each block there, its epoch and its records that begin within these tokens."""
        for epoch, block, start in self._blocks_between(first, end):
            if self._latest is None or self._latest[0] != (epoch, block):
                records = self._shuffled(epoch, block)
                starts = starts_of(self.lengths[records].astype(np.int64))
                self._latest = (epoch, block), records, starts
            _, records, starts = self._latest
            yield epoch, records[slice(*np.searchsorted(starts, [first - start, end - start]))]

    def runs_between(self, first: int, end: int, rank: int, ranks: int) -> set[range]:
        return set()

    def _blocks_between(self, first: int, end: int) -> Iterator[tuple[int, int, int]]:
        """The epoch, the number and the first token of each."""
        for epoch in range(first // self.tokens, (end - 1) // self.tokens + 1):
            order, tokens = self._blocks(epoch)
            starts = epoch * self.tokens + starts_of(tokens)
            for place in np.flatnonzero((starts < end) & (starts + tokens > first)):
                yield epoch, int(order[place]), int(starts[place])

    def _divided(self) -> Ints:
        """The tokens of each part of the corpus, which here is a block."""
        blocks = -(-len(self.lengths) // BLOCK_RECORDS)
        whole = len(self.lengths) // blocks * blocks
        tokens: Ints = self.lengths[:whole].reshape(-1, blocks).sum(0, dtype=np.int64)
        tokens[: len(self.lengths) - whole] += self.lengths[whole:]
        return tokens

    def _blocks(self, epoch: int) -> tuple[Ints, Ints]:
        """The blocks in this epoch's order, and their tokens."""
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self._part_tokens))
        return order, self._part_tokens[order]

    def _shuffled(self, epoch: int, block: int) -> Ints:
        records = np.arange(block, len(self.lengths), len(self._part_tokens))
        np.random.default_rng([self.seed, epoch, block, 1]).shuffle(records)
        return records


def slice_of(records: Ints, lengths: Ints, index: int, slices: int) -> Ints:
    """One of `slices` runs of the records, all with about as many tokens. It may be empty."""
    middles, total = _middles(lengths[records])
    return records[np.flatnonzero(middles * slices // total == index)]


def interleaved(parts: list[Ints], lengths: Ints) -> Ints:
    """So that the n-th slice of the whole holds the n-th slice of each part."""
    places = [np.divide(*_middles(lengths[part])) for part in parts]
    return np.concatenate(parts)[np.concatenate(places).argsort(kind="stable")]


def _middles(tokens: Ints) -> tuple[Ints, int]:
    """Of records that lie end to end, and their whole length, in half tokens."""
    tokens = tokens.astype(np.int64)
    return 2 * starts_of(tokens) + tokens, max(1, 2 * int(tokens.sum()))
