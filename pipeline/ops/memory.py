"""The source as a recurrent decoder reads it at every step, without padding.

N queries each read one source sentence, which makes P pairs of a query and a real source token.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.ops.deferred_gradients import DeferredGradients
from heedful.pipeline.ops.packed import Ints, Packed, as_indices, positions_in, starts_of
from heedful.pipeline.ops.rnn import TimeMajor, longest_first


class PairIndex(NamedTuple):
    rows: Tensor  # (P,) each pair's token in the packed source
    queries: Tensor  # (P,) its query
    positions: Tensor  # (P,) its place in the sentence
    starts: Tensor  # (N,) each query's first pair
    lengths: Ints  # (N,)

    @classmethod
    def of(
        cls, source_lengths: Ints, sentences: Ints | None, device: torch.device | None = None
    ) -> "PairIndex":
        """For queries that read these sentences, or else one for each sentence."""
        chosen = slice(None) if sentences is None else sentences
        lengths = source_lengths[chosen]
        positions = positions_in(lengths)
        rows = starts_of(source_lengths)[chosen].repeat(lengths) + positions
        indices = rows, np.arange(len(lengths)).repeat(lengths), positions, starts_of(lengths)
        rows_there, queries, positions_there, starts = (as_indices(i, device) for i in indices)
        return cls(rows_there, queries, positions_there, starts, lengths)

    def first(self, count: int) -> "PairIndex":
        pairs = int(self.lengths[:count].sum())
        rows, queries, positions = (each[:pairs] for each in self[:3])
        return PairIndex(rows, queries, positions, self.starts[:count], self.lengths[:count])


class Unrolling(NamedTuple):
    """The indices that teacher forcing needs. The longest target's sentence is the first query."""

    source: TimeMajor
    target: TimeMajor
    pairs: PairIndex

    @classmethod
    def of(cls, source: Packed, target: Packed) -> "Unrolling":
        device, order = source.tokens.device, longest_first(target.lengths)
        sides = (TimeMajor.of(side.lengths, device) for side in (source, target))
        return cls(next(sides), next(sides), PairIndex.of(source.lengths, order, device))


class Memory(NamedTuple):
    all_keys: Tensor  # for at least the P pairs
    all_values: Tensor
    pairs: PairIndex
    gradients: DeferredGradients | None

    @classmethod
    def of(cls, keys: Tensor, values: Tensor, pairs: PairIndex) -> "Memory":
        """From a key and a value for each token of the packed source."""
        keys, values = (
            each.to(values.dtype).index_select(0, pairs.rows) for each in (keys, values)
        )
        gradients = DeferredGradients(keys, values) if torch.is_grad_enabled() else None
        return cls(keys, values, pairs, gradients)

    @property
    def keys(self) -> Tensor:
        """(P, Q)"""
        count = len(self.pairs.rows)
        return self.gradients.first_keys(count) if self.gradients else self.all_keys[:count]

    @property
    def values(self) -> Tensor:
        """(P, D)"""
        return self.all_values[: len(self.pairs.rows)]

    def first(self, count: int) -> "Memory":
        """For the first queries alone."""
        return self._replace(pairs=self.pairs.first(count))

    def select(self, queries: Tensor) -> "Memory":
        pairs = PairIndex.of(self.pairs.lengths, queries.cpu().numpy(), queries.device)
        return self.of(self.keys, self.values, pairs)

    def per_key(self, query: Tensor) -> Tensor:
        """Map (N, Q) to (P, Q): each query once for each of its keys."""
        return query.to(self.all_keys.dtype).index_select(0, self.pairs.queries)

    def softmax(self, scores: Tensor) -> Tensor:
        """Map (P,) scores to (N, S) weights over each query's keys, with 0 past the last."""
        pairs, dtype = self.pairs, self.all_values.dtype
        padded = scores.new_full((len(pairs.starts), pairs.lengths.max()), -torch.inf, dtype=dtype)
        return padded.index_put_((pairs.queries, pairs.positions), scores.to(dtype)).softmax(-1)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        """Map (N, S) weights to (N, D): for each query, sum_j weights_j * values_j."""
        pairs = self.pairs
        of_pairs = weights[pairs.queries, pairs.positions]
        # A bag is a weighted sum of rows, with no (P, D) product in between.
        sums = nn.functional.embedding_bag(
            torch.arange(len(of_pairs), device=weights.device),
            self.all_values.detach(),
            pairs.starts,
            mode="sum",
            per_sample_weights=of_pairs,
        )
        return (
            self.gradients.through_sums(sums, of_pairs, pairs.queries) if self.gradients else sums
        )
