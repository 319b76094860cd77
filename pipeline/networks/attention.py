"""How a recurrent decoder scores its source: Bahdanau et al. (2015) and Luong et al. (2015).

N queries each read one source sentence, which makes P pairs of a query and a real source token.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.networks.packed import Ints, as_indices, positions_in, starts_of
from heedful.pipeline.networks.source_gradients import SourceGradients


class Memory(NamedTuple):
    """The packed source of each query, built once and read at every decoder step."""

    keys: Tensor  # (P, Q), already projected
    values: Tensor  # (P, D)
    owners: Tensor  # (P,) the query of each pair
    positions: Tensor  # (P,) its place in the source
    starts: Tensor  # (N,) each query's first pair
    lengths: Ints  # (N,)
    gradients: SourceGradients | None = None  # in training

    @classmethod
    def of(cls, keys: Tensor, values: Tensor, lengths: Ints) -> "Memory":
        indices = np.arange(len(lengths)).repeat(lengths), positions_in(lengths), starts_of(lengths)
        owners, positions, starts = (as_indices(index, keys.device) for index in indices)
        return cls(keys, values, owners, positions, starts, lengths)

    def select(self, queries: Ints) -> "Memory":
        lengths = self.lengths[queries]
        pairs = starts_of(self.lengths)[queries].repeat(lengths) + positions_in(lengths)
        rows = as_indices(pairs, self.keys.device)
        return self.of(self.keys.index_select(0, rows), self.values.index_select(0, rows), lengths)

    def for_training(self) -> "Memory":
        gradients = SourceGradients(self.keys, self.values)
        return self._replace(
            keys=self.keys.detach(), values=self.values.detach(), gradients=gradients
        )

    def first(self, count: int) -> "Memory":
        pairs = int(self.lengths[:count].sum())
        keys, values, owners, positions = (part[:pairs] for part in self[:4])
        starts, lengths = self.starts[:count], self.lengths[:count]
        return Memory(keys, values, owners, positions, starts, lengths, self.gradients)


class SourceAttention(nn.Module, ABC):
    key: nn.Module

    def prepare(self, source: Tensor, lengths: Ints) -> Memory:
        """Project the packed (T, D) source once, because its keys are the same at every step."""
        return Memory.of(self.key(source).to(source.dtype), source, lengths)

    def forward(self, query: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """Map (N, Q) queries to their (N, D) contexts and (N, S) weights."""
        keys = memory.gradients.of_keys(memory.keys) if memory.gradients else memory.keys
        scores = self.score(query, keys, memory.owners).to(memory.values.dtype)  # (P,)
        pairs = memory.owners, memory.positions
        table = scores.new_full((len(query), int(memory.lengths.max())), -torch.inf)
        weights = table.index_put_(pairs, scores).softmax(-1)
        # A bag is a weighted sum of consecutive rows, with no (P, D) product in between.
        every_pair, shares = torch.arange(len(scores), device=scores.device), weights[pairs]
        context = nn.functional.embedding_bag(
            every_pair, memory.values, memory.starts, mode="sum", per_sample_weights=shares
        )
        if memory.gradients:
            context = memory.gradients.of_context(context, shares, memory.owners)
        return context, weights

    @abstractmethod
    def score(self, query: Tensor, keys: Tensor, owners: Tensor) -> Tensor: ...


class AdditiveAttention(SourceAttention):
    """score(q, h) = v . tanh(W1 h + W2 q): Bahdanau's score, and Luong's "concat"."""

    def __init__(self, *, query_width: int, source_width: int) -> None:
        super().__init__()
        self.key = nn.Linear(source_width, query_width, bias=False)  # W1
        self.query = nn.Linear(query_width, query_width, bias=False)  # W2
        bound = query_width**-0.5
        self.v = nn.Parameter(torch.empty(query_width).uniform_(-bound, bound))

    def score(self, query: Tensor, keys: Tensor, owners: Tensor) -> Tensor:
        asked: Tensor = self.query(query).to(self.v.dtype).index_select(0, owners)  # (P, Q)
        with torch.autocast(query.device.type, enabled=False):  # bf16 is slow for a single column
            return asked.add_(keys).tanh_() @ self.v


class MultiplicativeAttention(SourceAttention):
    """score(q, h) = q . W h, Luong's "general", or without W his "dot"."""

    def __init__(self, *, query_width: int, source_width: int, projected: bool) -> None:
        super().__init__()
        self.key = (
            nn.Linear(source_width, query_width, bias=False)
            if projected
            else _SumDirections(query_width)
        )

    def score(self, query: Tensor, keys: Tensor, owners: Tensor) -> Tensor:
        return (query.index_select(0, owners) * keys).sum(-1)


class _SumDirections(nn.Module):
    """Gives a two-way encoder's output the query's width, with no weights."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, source: Tensor) -> Tensor:
        return source.view(len(source), -1, self.width).sum(1)
