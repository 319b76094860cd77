"""A batch without padding."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Ints = NDArray[np.integer[Any]]


class Packed(NamedTuple):
    """Sequences laid end to end. Every sequence has at least one token."""

    tokens: Tensor  # (T,)
    positions: Tensor  # (T,) each token's place in its own sequence
    lengths: Ints  # (B,) stays on the host, so that no layout waits for the device

    @classmethod
    def from_flat(cls, tokens: Ints, lengths: Ints) -> "Packed":
        lengths = lengths.astype(np.int64)
        return cls(as_indices(tokens), as_indices(positions_in(lengths)), lengths)

    @classmethod
    def from_lists(cls, sequences: Sequence[Sequence[int]]) -> "Packed":
        tokens = np.fromiter(chain.from_iterable(sequences), dtype=np.int64)
        return cls.from_flat(tokens, np.array([len(sequence) for sequence in sequences]))

    def to(self, device: torch.device, non_blocking: bool = False) -> "Packed":
        tokens = self.tokens.to(device, non_blocking=non_blocking)
        return Packed(tokens, self.positions.to(device, non_blocking=non_blocking), self.lengths)

    def shifted(self) -> tuple["Packed", Tensor]:
        """Teacher forcing: each sequence without its last token, and the (T - B,) next tokens."""
        lengths = self.lengths - 1
        rows = np.repeat(starts_of(self.lengths), lengths) + positions_in(lengths)
        kept = as_indices(rows, self.tokens.device)
        return Packed(self.tokens[kept], self.positions[kept], lengths), self.tokens[kept + 1]


def as_indices(values: Ints, device: torch.device | None = None) -> Tensor:
    return torch.from_numpy(values.astype(np.int64)).to(device, non_blocking=True)


def starts_of(lengths: Ints) -> Ints:
    return np.cumsum(lengths) - lengths


def positions_in(lengths: Ints) -> Ints:
    return np.arange(lengths.sum()) - np.repeat(starts_of(lengths), lengths)


def pad(rows: Tensor, lengths: Ints) -> tuple[Tensor, Tensor]:
    """Map (T, D) rows to (B, S, D) and a (B, S) mask that is True at padding."""
    places = np.arange(lengths.max())
    padding = places >= lengths[:, None]
    index = as_indices(np.where(padding, 0, starts_of(lengths)[:, None] + places), rows.device)
    padded = rows.index_select(0, index.flatten()).unflatten(0, index.shape)
    return padded, torch.from_numpy(padding).to(rows.device)
