"""A batch without padding. Its indices are made on the host, before it goes to the device."""

import copy
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Ints = NDArray[np.integer[Any]]
T = TypeVar("T")


class Movable:
    """An object that holds tensors, for Lightning to move and for a DataLoader to pin."""

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        return to_device(self, device)

    def pin_memory(self) -> Self:
        return map_tensors(self, Tensor.pin_memory)


def map_leaves(batch: T, function: Callable[[Any], Any]) -> T:
    """Apply `function` to all else that a nest of tuples and `Movable`s holds."""
    if isinstance(batch, Movable):
        mapped = copy.copy(batch)
        vars(mapped).update({key: map_leaves(each, function) for key, each in vars(batch).items()})
        return mapped
    if isinstance(batch, tuple):
        parts = (map_leaves(each, function) for each in batch)
        return cast(T, getattr(batch, "_make", tuple)(parts))
    return cast(T, function(batch))


def leaves_of(batch: object) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(batch, leaves.append)
    return leaves


def map_tensors(batch: T, function: Callable[[Tensor], Tensor]) -> T:
    return map_leaves(batch, lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf)


def to_device(batch: T, device: torch.device | str | None) -> T:
    """Only CUDA may copy in the background: MPS would read a source that is freed by then."""
    if device is None:
        return batch
    in_background = torch.device(device).type == "cuda"
    return map_tensors(batch, lambda tensor: tensor.to(device, non_blocking=in_background))


class Bounds(NamedTuple):
    """Where the sequences of a packed batch lie."""

    lengths: Ints  # (B,) stays on the host, so that nothing waits for the device to know a shape
    offsets: Tensor  # (B + 1,) int32
    max_length: int
    static: bool = False  # all batches have this shape, so no work may depend on `lengths`

    @classmethod
    def of(cls, lengths: Ints, device: torch.device | None = None) -> "Bounds":
        offsets = torch.from_numpy(np.append(0, np.cumsum(lengths)).astype(np.int32))
        return cls(lengths, to_device(offsets, device), int(lengths.max(initial=0)))


class Packed(Movable):
    """Sequences laid end to end. Every sequence has at least one token."""

    def __init__(self, tokens: Tensor, positions: Tensor, lengths: Ints) -> None:
        self.tokens = tokens  # (T,)
        self.positions = positions  # (T,) each token's place in its own sequence
        self.lengths = lengths  # (B,)
        self.bounds = Bounds.of(lengths, tokens.device)

    @classmethod
    def from_flat(cls, tokens: Ints, lengths: Ints) -> "Packed":
        lengths = lengths.astype(np.int64)
        return cls(as_indices(tokens), as_indices(positions_in(lengths)), lengths)

    @classmethod
    def from_lists(cls, sequences: Sequence[Sequence[int]]) -> "Packed":
        tokens = np.fromiter(chain.from_iterable(sequences), dtype=np.int64)
        return cls.from_flat(tokens, np.array([len(sequence) for sequence in sequences]))

    def shifted(self) -> tuple["Packed", Tensor]:
        """Teacher forcing: each sequence without its last token, and the (T - B,) next tokens."""
        lengths = self.lengths - 1
        rows = np.repeat(starts_of(self.lengths), lengths) + positions_in(lengths)
        kept = as_indices(rows, self.tokens.device)
        return Packed(self.tokens[kept], self.positions[kept], lengths), self.tokens[kept + 1]


def as_indices(values: Ints, device: torch.device | None = None) -> Tensor:
    return to_device(torch.from_numpy(values.astype(np.int64)), device)


def starts_of(lengths: Ints) -> Ints:
    return np.cumsum(lengths) - lengths


def positions_in(lengths: Ints) -> Ints:
    return np.arange(lengths.sum()) - np.repeat(starts_of(lengths), lengths)


def joined(*parts: Ints) -> Ints:
    return np.concatenate(parts)


def pad(rows: Tensor, bounds: Bounds) -> tuple[Tensor, Tensor]:
    """Map (T, D) rows to (B, S, D) and a (B, S) mask that is True at padding."""
    index = bounds.offsets[:-1, None] + torch.arange(bounds.max_length, device=rows.device)
    padding = index >= bounds.offsets[1:, None]
    # Padding reads whatever follows. A GPU would add the gradients of one shared row in turn.
    padded = rows.index_select(0, index.flatten() % len(rows))
    return padded.unflatten(0, index.shape), padding


def unpad(padded: Tensor, bounds: Bounds, total: int) -> Tensor:
    """Map (B, S, D) back to its `total` real rows."""
    rows = torch.arange(total, device=padded.device, dtype=bounds.offsets.dtype)
    sequences = torch.bucketize(rows, bounds.offsets, right=True) - 1
    places = rows + sequences * bounds.max_length - bounds.offsets[sequences]
    return padded.flatten(0, 1).index_select(0, places)
