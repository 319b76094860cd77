"""The batch plan for a corpus that may not fit in memory."""

import math
from collections.abc import Iterator

import numpy as np

from heedful.pipeline.ops.packed import Ints, starts_of
from heedful.pipeline.training.data.batch_plan import BatchPlan, interleaved

# Stored runs depend on these two.
RUN_TOKENS = 1 << 17  # about a megabyte on disk
RUNS_IN_A_BLOCK = 256


def exceeds_a_block(lengths: Ints) -> bool:
    return int(lengths.sum(dtype=np.int64)) > RUN_TOKENS * RUNS_IN_A_BLOCK


class PlanInRuns(BatchPlan):
    """A block is runs of neighbouring records, from other places of the corpus in each epoch.

    Each step draws evenly from all runs of its block, and lists its records in the file's order.
    So a rank's slice falls on the same runs at every step, whatever the number of ranks.
    """

    in_runs = True
    _dealt: tuple[int, list[Ints], Ints] | None = None

    def records(self, step: int) -> Ints:
        return interleaved([records for _, records in self.between(*self.span(step))], self.lengths)

    def between(self, first: int, end: int) -> Iterator[tuple[int, Ints]]:
        return ((epoch, np.sort(records)) for epoch, records in super().between(first, end))

    def runs_between(self, first: int, end: int, rank: int, ranks: int) -> set[range]:
        """The rank's share of the blocks there. That of the next block comes a little at a time."""
        due, ahead = set(), self.tokens // self._block_count
        for epoch, block, start in self._blocks_between(first, end + ahead):
            share = self._share(self._deal(epoch)[0][block], rank, ranks)
            due.update(share[: math.ceil(len(share) * (end + ahead - start) / ahead)])
        return due

    def _share(self, runs: Ints, rank: int, ranks: int) -> list[range]:
        """What lies within the rank's share of these runs' tokens."""
        tokens = self._part_tokens[runs]
        firsts, counts = self._extents(runs)
        bounds = np.array([[rank], [rank + 1]]) / ranks * tokens.sum()
        within = ((bounds - starts_of(tokens)) / tokens).clip(0, 1)  # (2, runs)
        starts, stops = (firsts + (within * counts).round().astype(np.int64)).tolist()
        return list(filter(None, map(range, starts, stops)))

    def _extents(self, runs: Ints) -> tuple[Ints, Ints]:
        """The first record of each run, and how many it has."""
        firsts = runs * self._run_records
        return firsts, np.minimum(self._run_records, len(self.lengths) - firsts)

    @property
    def _block_count(self) -> int:
        return -(-len(self._part_tokens) // RUNS_IN_A_BLOCK)

    def _divided(self) -> Ints:
        lengths = self.lengths
        size = max(1, RUN_TOKENS * len(lengths) // int(lengths.sum(dtype=np.int64)))
        self._run_records, whole = size, (len(lengths) - 1) // size * size
        tokens = lengths[:whole].reshape(-1, size).sum(1, dtype=np.int64)
        return np.append(tokens, lengths[whole:].sum(dtype=np.int64))

    def _deal(self, epoch: int) -> tuple[list[Ints], Ints]:
        """The runs of each block in this epoch, and its tokens."""
        if self._dealt is None or self._dealt[0] != epoch:
            runs = np.random.default_rng([self.seed, epoch]).permutation(len(self._part_tokens))
            blocks: list[Ints] = [np.sort(b) for b in np.array_split(runs, self._block_count)]
            self._dealt = epoch, blocks, np.array([self._part_tokens[b].sum() for b in blocks])
        return self._dealt[1:]

    def _blocks(self, epoch: int) -> tuple[Ints, Ints]:
        return np.arange(self._block_count), self._deal(epoch)[1]

    def _shuffled(self, epoch: int, block: int) -> Ints:
        """Each run is shuffled, and all are then merged so that they end together."""
        chance, records, places = np.random.default_rng([self.seed, epoch, block, 1]), [], []
        for first, count in zip(*self._extents(self._deal(epoch)[0][block]), strict=True):
            records.append(first + chance.permutation(count))
            tokens = self.lengths[records[-1]].astype(np.int64)
            places.append((starts_of(tokens) + chance.random(count) * tokens) / tokens.sum())
        return np.concatenate(records)[np.concatenate(places).argsort(kind="stable")]
