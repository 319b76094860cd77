"""The source as a recurrent decoder reads it at every step.

N queries each read one source sentence, which makes P pairs of a query and a source token.
"""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.ops.deferred_gradients import DeferredGradients
from heedful.pipeline.ops.filler import DoesNotFit
from heedful.pipeline.ops.packed import (
    Bounds,
    Ints,
    Packed,
    as_indices,
    pad,
    positions_in,
    starts_of,
)
from heedful.pipeline.ops.precision import for_matmuls
from heedful.pipeline.ops.rnn import TimeMajor, longest_first

LARGEST_RECTANGLE = 8  # times the tokens; its memory grows with the square of the longest sentence


class PairIndex(NamedTuple):
    rows: Tensor  # (P,) each pair's token in the packed source
    queries: Tensor  # (P,) its query
    positions: Tensor  # (P,) its place in the sentence
    bounds: Bounds  # of each query's pairs

    @classmethod
    def of(
        cls, source_lengths: Ints, sentences: Ints | None, device: torch.device | None = None
    ) -> "PairIndex":
        """For queries that read these sentences, or else one for each sentence."""
        chosen = slice(None) if sentences is None else sentences
        lengths = source_lengths[chosen]
        positions = positions_in(lengths)
        rows = starts_of(source_lengths)[chosen].repeat(lengths) + positions
        indices = rows, np.arange(len(lengths)).repeat(lengths), positions
        rows_there, queries, positions_there = (as_indices(each, device) for each in indices)
        return cls(rows_there, queries, positions_there, Bounds.of(lengths, device))

    def first(self, count: int) -> "PairIndex":
        lengths = self.bounds.lengths[:count]
        pairs, bounds = (
            int(lengths.sum()),
            Bounds(lengths, self.bounds.offsets[: count + 1], int(lengths.max())),
        )
        rows, queries, positions = (each[:pairs] for each in self[:3])
        return PairIndex(rows, queries, positions, bounds)


class TeacherForcingIndex(NamedTuple):
    """Both sides in time-major order. The longest target's sentence is the first query."""

    source: TimeMajor
    target: TimeMajor
    pairs: PairIndex

    @classmethod
    def of(cls, source: Packed, target: Packed) -> "TeacherForcingIndex":
        device = source.tokens.device
        pairs = PairIndex.of(source.lengths, longest_first(target.lengths), device)
        if not source.bounds.static:
            return cls(
                TimeMajor.of(source.lengths, device), TimeMajor.of(target.lengths, device), pairs
            )
        steps = _rounded_steps(int(max(source.lengths.max(), target.lengths.max())))
        if steps * len(target.lengths) > LARGEST_RECTANGLE * len(target.tokens):
            raise DoesNotFit
        return cls(
            TimeMajor.rectangular(source.lengths, steps),
            TimeMajor.rectangular(target.lengths, steps),
            pairs._replace(bounds=pairs.bounds._replace(max_length=steps, static=True)),
        )


def _rounded_steps(longest: int) -> int:
    """8, 16, ... 64, then four sizes to each doubling. Each size takes a CUDA graph."""
    multiple = max(8, 2 ** (longest - 1).bit_length() // 8)
    return longest + -longest % multiple


class Memory(Protocol):
    """The pairs lie along one axis, P, or along two, (N, S)."""

    @property
    def keys(self) -> Tensor:
        """(pairs, Q)"""

    def first(self, count: int) -> "Memory":
        """For the first queries alone."""

    def select(self, queries: Tensor) -> "Memory": ...

    def per_key(self, query: Tensor) -> Tensor:
        """The (N, Q) queries in a shape that broadcasts each over its keys."""

    def softmax(self, scores: Tensor) -> Tensor:
        """Map the pairs' scores to (N, S) weights over each query's keys, with 0 past the last."""

    def weighted_sum(self, weights: Tensor) -> Tensor:
        """Map (N, S) weights to (N, D): for each query, sum_j weights_j * values_j."""


def memory_of(keys: Tensor, values: Tensor, pairs: PairIndex) -> Memory:
    """From a key and a value for each token of the packed source."""
    packed = keys.is_cpu and not pairs.bounds.static
    return (PackedMemory if packed else PaddedMemory).of(keys, values, pairs)


class PaddedMemory(NamedTuple):
    """The formulas as they stand: the fewest kernel launches, and they compile."""

    keys: Tensor  # (N, S, Q)
    values: Tensor  # (N, S, D)
    bias: Tensor  # (N, S), -inf at padding

    @classmethod
    def of(cls, keys: Tensor, values: Tensor, pairs: PairIndex) -> "PaddedMemory":
        rows, padding = pad(pairs.rows, pairs.bounds)
        keys, values = (
            for_matmuls(each).index_select(0, rows.flatten()).unflatten(0, rows.shape)
            for each in (keys, values)
        )
        return cls(
            keys, values, torch.zeros_like(rows, dtype=keys.dtype).masked_fill_(padding, -torch.inf)
        )

    def first(self, count: int) -> "PaddedMemory":
        return PaddedMemory(*(each[:count] for each in self))

    def select(self, queries: Tensor) -> "PaddedMemory":
        return PaddedMemory(*(each.index_select(0, queries) for each in self))

    def per_key(self, query: Tensor) -> Tensor:
        return query[:, None]

    def softmax(self, scores: Tensor) -> Tensor:
        return (scores + self.bias).softmax(-1, dtype=self.bias.dtype)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return torch.bmm(weights[:, None], self.values).squeeze(1)


class PackedMemory(NamedTuple):
    """No padding, and so the least arithmetic."""

    all_keys: Tensor  # for at least the P pairs
    all_values: Tensor
    pairs: PairIndex
    gradients: DeferredGradients | None

    @classmethod
    def of(cls, keys: Tensor, values: Tensor, pairs: PairIndex) -> "PackedMemory":
        keys, values = (
            each.to(values.dtype).index_select(0, pairs.rows) for each in (keys, values)
        )
        gradients = DeferredGradients(keys, values) if torch.is_grad_enabled() else None
        return cls(keys, values, pairs, gradients)

    @property
    def keys(self) -> Tensor:
        count = len(self.pairs.rows)
        return self.gradients.first_keys(count) if self.gradients else self.all_keys[:count]

    def first(self, count: int) -> "PackedMemory":
        return self._replace(pairs=self.pairs.first(count))

    def select(self, queries: Tensor) -> "PackedMemory":
        pairs = PairIndex.of(self.pairs.bounds.lengths, queries.cpu().numpy(), queries.device)
        return self.of(self.keys, self.all_values, pairs)

    def per_key(self, query: Tensor) -> Tensor:
        return query.to(self.all_keys.dtype).index_select(0, self.pairs.queries)

    def softmax(self, scores: Tensor) -> Tensor:
        pairs, dtype = self.pairs, self.all_values.dtype
        padded = scores.new_full(
            (len(pairs.bounds.lengths), pairs.bounds.max_length), -torch.inf, dtype=dtype
        )
        return padded.index_put_((pairs.queries, pairs.positions), scores.to(dtype)).softmax(-1)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        pairs = self.pairs
        of_pairs = weights[pairs.queries, pairs.positions]
        # A bag is a weighted sum of rows, with no (P, D) product in between.
        sums = nn.functional.embedding_bag(
            torch.arange(len(of_pairs), device=weights.device, dtype=torch.int32),
            self.all_values.detach(),
            pairs.bounds.offsets[:-1],
            mode="sum",
            per_sample_weights=of_pairs,
        )
        return (
            self.gradients.through_sums(sums, of_pairs, pairs.queries) if self.gradients else sums
        )
